"""Finding the kernels of a workload that are worth trying on a sparse pipeline."""

from collections.abc import Sequence

import numpy as np

from codesign.atoms.sparse.job import SparseJob, einsum_job, layer_jobs, plain_layer, pruned
from codesign.base.arrays import Array
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.indexed import Einsum
from codesign.ir.workload import Workload

MOST_DENSITY, _FEWEST_WEIGHTS = 0.25, 256  # of a layer that counts as pruned


class SparseJobFinder:
    """Gives the jobs of all index notation, and of the layers whose weights are mostly zero."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        # Weights that are quantised or seeded are made only if some that are stored look pruned.
        owners = [workload, *([workload.parent] if workload.parent else [])]
        stored = (array for owner in owners for array in owner.constants.values() if array.ndim > 1)
        self._sizes = {a.size for a in stored if a.size >= _FEWEST_WEIGHTS and _is_pruned(a)}

    def __call__(
        self, kernel: Kernel, specs: tuple[Spec, ...], weights: str | None
    ) -> Sequence[SparseJob]:
        if isinstance(kernel, Einsum):
            return [einsum_job(kernel, specs)]
        if not weights or specs[1].size not in self._sizes:
            return []
        layer = plain_layer(kernel, specs)
        if layer and _is_pruned(values := self._workload.folded[weights]):
            return layer_jobs(layer, pruned(layer, values))
        return []


def _is_pruned(weights: Array) -> bool:
    return bool(np.count_nonzero(weights) <= MOST_DENSITY * weights.size)
