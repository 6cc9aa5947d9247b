"""The counts behind the host's costs, against the loops that the driver really runs."""

import ctypes
import re

import numpy as np
import pytest

from codesign.base.tools import run_tool
from codesign.hardware.fpga.target import load_target
from codesign.schedule.host_work import host_cycles, host_work
from codesign.schedule.plan import Plan
from codesign.software.ccode.host import host_function
from codesign.software.ccode.prelude import prelude
from codesign.toolflow.boards.host_samples import host_samples

_TERMS = "mac", "depthwise_mac", "pool_max", "pool_sum"


@pytest.fixture(scope="module")
def steps():
    return [step for workload in host_samples() for step in Plan(workload, None).steps]


def test_the_counted_terms_are_those_that_the_loops_add(steps, tmp_path):
    windows = [step for step in steps if "block" in host_work(step.kernel, step.specs, 4096)][::3]
    source = "\n".join(line for n, s in enumerate(windows) for line in host_function(f"f{n}", s))
    # Each lane's statement also counts itself.
    counting = re.sub(r"^ +(?=sum\d+ \+=|if \(x\d+ >)", "++terms; ", source, flags=re.MULTILINE)
    text = f"#include <math.h>\n{prelude()}long terms;\n{counting.replace('static void', 'void')}"
    (tmp_path / "loops.c").write_text(text)
    run_tool(["cc", "-fPIC", "-shared", "loops.c", "-o", "loops.so"], cwd=tmp_path)
    library = ctypes.CDLL(str(tmp_path / "loops.so"))
    terms = ctypes.c_long.in_dll(library, "terms")
    assert len(windows) > 30
    for number, step in enumerate(windows):
        arrays = [np.ones(s.shape, s.dtype) for s in (*step.specs, *step.result_specs)]
        terms.value = 0
        library[f"f{number}"](*(array.ctypes for array in arrays))
        work = host_work(step.kernel, step.specs, 4096)
        assert terms.value == sum(work[kind] + work[f"float_{kind}"] for kind in _TERMS)


@pytest.mark.parametrize("board", ["ulx3s-85f", "arty-a7-100"])
def test_a_board_has_a_cost_for_each_kind_of_work_that_is_sampled(steps, board):
    host = load_target(board).host
    kinds = {
        kind for step in steps for kind in host_work(step.kernel, step.specs, host.cache_bytes)
    }
    assert kinds == dict(host.costs).keys()
    assert all(host_cycles(step.kernel, step.specs, host) > 0 for step in steps)
