"""A hardware-software codesign explorer. It offers these names, `loom` and `plugin`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from codesign.base.version import VERSION as __version__

if TYPE_CHECKING:
    from codesign.api.compare import compare
    from codesign.api.design import Design, load_design
    from codesign.api.explore import explore
    from codesign.api.front import Front, load_front
    from codesign.api.loops import Schedule
    from codesign.api.show import show
    from codesign.api.sources import loops
    from codesign.api.sweep import sweep
    from codesign.api.tune import tune
    from codesign.base.errors import CodesignError, InputError, ToolError
    from codesign.frontends.einsum import einsum
    from codesign.frontends.load import load
    from codesign.frontends.pytorch import from_torch
    from codesign.ir.builder import Graph
    from codesign.ir.workload import Workload
    from codesign.software.dependences import BrokenDependence

__all__ = [
    "BrokenDependence",
    "CodesignError",
    "Design",
    "Front",
    "Graph",
    "InputError",
    "Schedule",
    "ToolError",
    "Workload",
    "__version__",
    "compare",
    "einsum",
    "explore",
    "from_torch",
    "load",
    "load_design",
    "load_front",
    "loops",
    "show",
    "sweep",
    "tune",
]

# Each is imported on first use, so that `codesigner --help` loads no NumPy.
_HOMES = {
    "BrokenDependence": "software.dependences",
    "CodesignError": "base.errors",
    "Design": "api.design",
    "Front": "api.front",
    "Graph": "ir.builder",
    "InputError": "base.errors",
    "Schedule": "api.loops",
    "ToolError": "base.errors",
    "Workload": "ir.workload",
    "compare": "api.compare",
    "einsum": "frontends.einsum",
    "explore": "api.explore",
    "from_torch": "frontends.pytorch",
    "load": "frontends.load",
    "load_design": "api.design",
    "load_front": "api.front",
    "loops": "api.sources",
    "show": "api.show",
    "sweep": "api.sweep",
    "tune": "api.tune",
}


def __getattr__(name: str) -> Any:
    if name in ("loom", "plugin"):
        return import_module(f"codesign.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'codesign' has no attribute {name!r}")
    return getattr(import_module(f"codesign.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
