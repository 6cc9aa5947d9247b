"""The kernel that an operation names: one of ours, of Tapestry's, or of a plugin's."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from codesign.base.errors import InputError, unknown
from codesign.ir.kernels import ADDED, KERNELS
from codesign.ir.kernels.base import Kernel, shipped_templates
from codesign.ir.kernels.fused import Fused
from codesign.ir.kernels.network import Network
from codesign.ir.kernels.templated import templated

IMPORT, EXPORT = "op:import", "op:export"  # they mark a graph's inputs and outputs
OURS = "cd:"
RESERVED = (OURS, "op:", "atom:")
_COMPOSITE: dict[str, type[Kernel]] = {kind.NAME: kind for kind in (Fused, Network)}


@cache
def tapestry_kernels() -> dict[str, type[Kernel]]:
    templates = shipped_templates("tapestry.yaml")
    return {name: templated(template, KERNELS) for name, template in templates.items()}


def known_kernels() -> dict[str, type[Kernel]]:
    return KERNELS | tapestry_kernels() | ADDED


def find_kernel(name: str, params: Mapping[str, Any]) -> Kernel | None:
    """None for a foreign one, which has no meaning here."""
    if not name.startswith(OURS):
        kind = ADDED.get(name) or tapestry_kernels().get(name)
        return kind.from_params(params) if kind else None
    if (kind := _COMPOSITE.get(name) or KERNELS.get(name)) is None:
        raise InputError(unknown("kernel", name, KERNELS))
    return kind.from_params(params)


def is_lenient(name: str) -> bool:
    """Tapestry checks no kernel's arguments, so its names are valid with any, though not run."""
    return name not in ADDED and name in tapestry_kernels()
