"""The e-graph's kernel classes in the IR's terms."""

from dataclasses import dataclass
from functools import cache, cached_property

from codesign.hardware.describe import describe
from codesign.hardware.job import Job
from codesign.hardware.tiling import Tiling
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.arithmetic import Matmul
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.fused import fuse
from codesign.ir.kernels.layout import Transpose
from codesign.rewrites.saturate import ClassId, EGraph
from codesign.schedule.pipeline import PipelineJob
from codesign.search.tilings import BlockSizes, tilings_of


@dataclass(frozen=True, eq=False)
class KernelClass:
    """A kernel, and the kinds of atom on which the e-graph puts it."""

    kernel: Kernel
    specs: tuple[Spec, ...]
    family: str = ""
    core: ClassId | None = None
    kinds: frozenset[str] = frozenset()
    run_taps: int = 1  # of its window, that can be read as one run
    pipeline_job: PipelineJob | None = None  # if it has one, it runs nowhere else
    scaled_bits: int = 32  # of its sums, that a requantiser must multiply

    @cached_property
    def is_view(self) -> bool:
        return self.kernel.is_view(*self.specs)

    @cached_property
    def job(self) -> Job | None:
        """The kernel as a job, if the e-graph puts it on hardware."""
        return describe(self.kernel, self.specs) if self.kinds and not self.pipeline_job else None

    def tilings(self, sizes: BlockSizes) -> tuple[Tiling, ...]:
        return tilings_of(self.job.form, self.run_taps, sizes) if self.job else ()

    @cached_property
    def key(self) -> str:
        return repr((self.kernel, self.specs, self.family))


def extents(egraph: EGraph, box: ClassId) -> dict[str, int]:
    [(_, *sizes)] = egraph.nodes(box, "Box" if box.sort == "Core" else "Exact")
    return dict(zip("mkn", sizes, strict=True))


class Kernels:
    def __init__(self, egraph: EGraph) -> None:
        self._egraph = egraph
        self.read = cache(self._read)

    def _read(self, eclass: ClassId) -> KernelClass:
        egraph = self._egraph
        for rows, cols, dtype in egraph.nodes(eclass, "Transposed"):
            return KernelClass(Transpose((1, 0)), (Spec((rows, cols), dtype),))
        [(core, chain)] = egraph.nodes(eclass, "Compute")
        stages, specs = self._chain(chain, extents(egraph, core))
        kinds = frozenset(kind for kind, *_ in egraph.nodes(eclass, "Staged"))
        [(family, *_)] = egraph.nodes(core, "Box")
        while later := egraph.nodes(chain, "Then"):
            [(chain, _)] = later
        run_taps = egraph.run_taps.get(chain, 1)
        return KernelClass(fuse(stages), tuple(specs), family, core, kinds, run_taps)

    def _chain(self, chain: ClassId, size: dict[str, int]) -> tuple[list[Kernel], list[Spec]]:
        def spec(axes: str, dtype: str) -> Spec:
            return Spec(tuple(size[axis] for axis in axes), dtype)

        [(op, args)] = self._egraph.classes[chain]
        if op == "Multiply":
            x_type, x_zero_point, w_type, w_zero_point, *bits = args
            product = Matmul(x_zero_point, w_zero_point, *bits)
            return [product], [spec("mk", x_type), spec("kn", w_type)]
        if op == "Read":
            return [], [spec("mn", args[0])]
        statements = self._egraph.source.statements
        if op == "Window":
            window = statements.windows[args[0]]
            return [window.kernel], list(window.specs)
        stages, specs = self._chain(args[0], size)
        stage = statements.stages[args[1]]
        running = fuse(stages).infer(*specs)[0] if stages else specs[0]
        named = {"mn": running.shape, "n": running.shape[-1:]}
        extras = [Spec(named[s] if isinstance(s, str) else s, dtype) for s, dtype in stage.extras]
        return [*stages, stage.kernel], specs + extras
