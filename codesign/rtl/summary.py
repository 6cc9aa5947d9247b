"""The comment that opens each module of the Verilog, and a map of the modules from those."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

from amaranth.hdl import Elaboratable

_COMMENTED_MODULE = re.compile(
    r"^// Module: (.*(?:\n//   .*)*)\n(?://.*\n)*module \\?([^\s(]+)", re.MULTILINE
)


class Summary(NamedTuple):
    """What a block of gateware is, how long it takes, and the sizes that it was built with."""

    what: str
    latency: str
    parameters: Mapping[str, object] = {}

    def comment(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        fields = {"Module": self.what, "Parameters": values or "none", "Latency": self.latency}
        # A layer's name is a user's text. It must not end the comment, or start a tool's pragma.
        lines = (re.sub(r"[^ -~]|[*`\\|]", "_", f"{key}: {text}") for key, text in fields.items())
        wrapper = textwrap.TextWrapper(
            100, "// ", "//   ", break_long_words=False, break_on_hyphens=False
        )
        return "".join(wrapper.fill(line) + "\n" for line in lines)


class Part(Elaboratable):  # type: ignore[misc]
    """Some logic of a block that is a module of its own, and so needs a line on `what` it is.

    It has no ports to declare, and shares its parent's parameters and latency.
    """

    def __init__(self, what: str, logic: Any) -> None:
        self.what, self._logic = what, logic

    def elaborate(self, platform: Any) -> Any:
        return self._logic


def hierarchy(verilog: str) -> str:
    """Return a Markdown list of the modules, nested as their instances are."""
    found = {
        name: " ".join(what.replace("//", "").split())
        for what, name in _COMMENTED_MODULE.findall(verilog)
    }
    siblings: dict[tuple[str, str], list[str]] = {}
    for name in sorted(found, key=_place_in_tree):
        has_parts = any(other.startswith(f"{name}.") for other in found)
        parent, _, own = name.rpartition(".")
        siblings.setdefault((parent, own if has_parts else found[name]), []).append(name)
    lines = []
    for names in siblings.values():  # like modules, such as an array's rows, share a line
        own_names = ", ".join(f"`{name.rpartition('.')[2]}`" for name in names)
        lines.append(f"{'  ' * names[0].count('.')}- {own_names}: {found[names[0]]}")
    return "\n".join(lines)


def _place_in_tree(name: str) -> list[str]:
    """Return a key that sorts a module after its parent, and `row2` before `row10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name).split(".")
