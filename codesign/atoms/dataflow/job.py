"""A network as a layer pipeline sees it, whatever its folding."""

from collections.abc import Callable
from functools import lru_cache

from codesign.atoms.dataflow.layer import Layer, Stream
from codesign.atoms.dataflow.reading import layers_of
from codesign.base.arrays import Array
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.network import Network, contents_of
from codesign.schedule.pipeline import PipelineJob


class DataflowJob(PipelineJob):
    """`constant` gives each operand but the first, by its position."""

    FAMILY = "network"

    def __init__(
        self, network: Network, specs: tuple[Spec, ...], constant: Callable[[int], Array]
    ) -> None:
        self.x, [self.y] = specs[0], network.infer(*specs)
        self.contents = contents_of(network, specs, map(constant, range(1, len(specs))))
        if not (known := _known(self.contents)):
            known.append(layers_of(network, specs, constant))
        self.input, self.layers = known[0]
        self.macs, self.layer = network.macs(*specs), None

    @property
    def loops(self) -> list[str]:
        return [f"{len(self.layers)} stages, all at once"]

    @property
    def result_values(self) -> int:
        return sum(layer.output.pixels * layer.channels for layer in self.layers)

    @property
    def multiplies_bytes(self) -> bool:
        products = (layer for layer in self.layers if layer.macs)
        return all(max(each.x.bits, each.weight_bounds.bits - 1) <= 8 for each in products)


@lru_cache(maxsize=2**3)
def _known(contents: str) -> list[tuple[Stream, list[Layer]]]:
    """Return a place for a network's layers. A front's designs share those, and their adders."""
    return []
