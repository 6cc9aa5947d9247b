"""Built-in kernels that take their checks, their results and their signatures from templates."""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from codesign.base.yaml_files import parse_yaml
from codesign.ir.dtypes import Spec
from codesign.ir.geometry import Projection
from codesign.ir.kernels.base import Kernel
from codesign.ir.templates.read import read_templates
from codesign.ir.templates.template import Template


@cache
def shipped_templates(file: str) -> dict[str, Template]:
    text = Path(__file__).with_name(file).read_text(encoding="utf-8")
    return {each.name: each for each in read_templates(parse_yaml(text, file), file)[0]}


@lru_cache(maxsize=2**14)
def _worked_out(name: str, operands: tuple[Spec, ...]) -> tuple[Spec, list[Projection]]:
    template = shipped_templates("builtin.yaml")[name]
    inputs = list(zip(template.arguments.inputs, operands, strict=True))
    bound = template.bind({pattern.name: [spec] for pattern, spec in inputs}, {})
    projections = [template.projection(pattern, spec.shape, bound) for pattern, spec in inputs]
    return template.result(template.outputs[0], bound), projections


@dataclass(frozen=True)
class Declared(Kernel):
    """Its template is the one of its name in `builtin.yaml`."""

    def infer(self, *operands: Spec) -> list[Spec]:
        return [_worked_out(self.NAME, operands)[0]]

    def projections(self, *operands: Spec) -> list[Projection]:
        return _worked_out(self.NAME, operands)[1]
