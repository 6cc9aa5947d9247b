"""A weight-stationary systolic array with a fused epilogue."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from codesign.atoms.systolic import area, timing
from codesign.atoms.systolic.layout import instruction_layout
from codesign.base.errors import InputError
from codesign.base.numbers import ceil_div, next_power_of_two
from codesign.base.table import Table
from codesign.fpga.resources import Resources
from codesign.machine.atom import MAX_LANES, Atom, Datapath, table_reads
from codesign.machine.isa import Fields, Layout, Widths, epilogue_fields
from codesign.machine.job import Block, Job, Staging
from codesign.rewrites.hardware import invoke_rule, staging_rule
from codesign.rewrites.rule import Facts, Rule

MAX_SIDE = 128


def _default_lanes(cols: int) -> int:
    return max(
        lanes for lanes in (1, 2, 4, 8, 16) if cols % lanes == 0 and lanes <= max(1, cols // 4)
    )


def _default_depth(rows: int) -> int:
    # Twice the rows, so that no block of a long product is too short to hide its weights' load.
    return max(32, next_power_of_two(2 * rows))


@dataclass(frozen=True)
class Systolic(Atom):
    """`rows` by `cols` multipliers, `depth` rows of accumulators, and `lanes` requantisers."""

    KIND = "systolic"
    FAMILY = "product"
    TYPES = ("int8", "uint8")

    rows: int
    cols: int
    lanes: int
    depth: int

    @classmethod
    def parse(cls, table: Table) -> Self:
        rows, cols = (table.integer(side, 1, MAX_SIDE, 16) for side in ("rows", "cols"))
        lanes = table.power_of_two("lanes", 1, MAX_LANES, _default_lanes(cols))
        if cols % lanes:
            raise InputError(f"{table.where}: cannot share {cols} cols evenly among {lanes} lanes")
        return cls(rows, cols, lanes, table.power_of_two("depth", 4, 4096, _default_depth(rows)))

    @classmethod
    def default_sweep(cls) -> list[Self]:
        sides = [2**power for power in range(7)]
        return [
            cls(rows, cols, lanes, _default_depth(rows))
            for rows in sides
            for cols in sides
            for lanes in sorted({1, _default_lanes(cols), min(cols, 16)})
        ]

    @classmethod
    def rules(cls) -> list[Rule]:
        staging = staging_rule(
            cls.KIND,
            family=cls.FAMILY,
            head="(Multiply xt _xz wt _wz)",
            pattern=f"""(operand-type "{cls.KIND}" xt) (operand-type "{cls.KIND}" wt)
                (accumulators "{cls.KIND}" depth cols)""",
            # The sums of a split reduction wait in the accumulators.
            guard="""(<= (* tm tk) most-activations) (<= (* tk tn) most-weights)
                (guard (or (bool-= tk k) (and (bool-<= tm depth) (bool-<= tn cols))))""",
        )
        return [invoke_rule(cls.KIND), staging]

    def facts(self) -> Facts:
        return {**super().facts(), "accumulators": [(self.KIND, self.depth, self.cols)]}

    @property
    def datapath(self) -> Datapath:
        return Datapath(self.depth, self.rows, self.cols)

    @property
    def macs(self) -> int:
        return self.rows * self.cols

    @property
    def reads(self) -> Mapping[str, int]:
        return {"activations": self.rows, "weights": self.cols, **table_reads(self.lanes)}

    @property
    def writes(self) -> int:
        return 4 * self.lanes

    def shown(self) -> dict[str, int]:
        usual = {"lanes": _default_lanes(self.cols), "depth": _default_depth(self.rows)}
        return {name: size for name, size in super().shown().items() if size != usual.get(name)}

    def layout(self, widths: Widths) -> Layout:
        return instruction_layout(widths, self.depth)

    def instruction(self, job: Job, block: Block, staging: Staging) -> Fields:
        """A matrix is an image one pixel wide, and a product a convolution with one tap."""
        [x], [x_at], w, w_at = job.activations, staging.activations, job.weights, staging.weights
        assert w is not None and w_at is not None
        m, k, n = map(len, block)
        return epilogue_fields(job, m, n, staging) | {
            "accumulate": block.k.start > 0,
            "finish": block.k.stop == job.k,
            "batch": self._batch(m),
            "x_bank": x_at.bank,
            "x": x_at.address,
            "x_unsigned": x.dtype == "uint8",
            "x_zero_point": x.zero_point,
            "width": 1,
            "down": x_at.stride,
            "right_edge": k,
            "bottom_edge": m * x_at.stride,
            "taps_across": 1,
            "taps_down": 1,
            "run": k,
            "w": w_at.address,
            "w_stride": w_at.stride,
            "w_unsigned": w.dtype == "uint8",
            "w_zero_point": w.zero_point,
        }

    def _batch(self, m: Any) -> Any:
        """Rows go through the accumulators in batches as equal as can be."""
        return ceil_div(m, ceil_div(m, self.depth))

    def cycles(self, job: Job, m: Any, k: Any, n: Any, finish: Any) -> Any:
        shape = self.rows, self.cols, self.lanes
        return timing.cycles(*shape, m=m, batch=self._batch(m), taps=1, run=k, n=n, finish=finish)

    def holds(self, m: Any, n: Any) -> Any:
        return (m <= self.depth) & (n <= self.cols)

    def resources(self, widths: Widths) -> Resources:
        return area.resources(self.rows, self.cols, self.lanes, self.depth, widths)

    def gateware(self, widths: Widths) -> Any:
        from codesign.atoms.systolic.engine import SystolicEngine

        return SystolicEngine(self, widths)
