import numpy as np
import pytest

from codesign.ir.sparse.tensor import Sparse, values_of
from codesign.rewrites.indexed import IndexedAlternatives
from tests.support.sparse import random_case


@pytest.mark.parametrize(
    "seeds", [range(70), pytest.param(range(70, 1500), marks=pytest.mark.slow)]
)
def test_every_way_has_the_same_entries_and_values(seeds):
    for workload in (random_case(seed).workload for seed in seeds):
        ways, known = IndexedAlternatives(workload), []
        traced = workload.trace(workload.inputs.defaults)
        for node in ways.nodes:
            operands = [known[each] for each in node.operands]
            known.append(node.kernel.evaluate(*operands)[0] if node.kernel else traced[node.tensor])
        for one, other in ((known[a], known[b]) for a, b in ways.equal):
            assert np.array_equal(values_of(one).ravel(), values_of(other).ravel()), workload.name
            assert not isinstance(one, Sparse) or one.pattern == other.pattern, workload.name
