"""Components as portable Verilog: the same bytes on every machine."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from amaranth.back import verilog
from amaranth.hdl import ClockDomain, Fragment, Module, Signal, Value
from amaranth.hdl._ir import PortDirection
from amaranth.lib.wiring import Out

from codesign.rtl.naming import with_named_wires
from codesign.rtl.ports import Component, Hdl
from codesign.rtl.summary import Part, Summary

_ZEROED_MEMORY = re.compile(
    r"^  initial begin\n(?:    (\S+ ?)\[(\d+)\] = (\d+'[hd]0+);\n)+  end\n", re.MULTILINE
)
_READ_REGISTER = re.compile(r"^  reg (?:\[\d+:0\] )?(_\d+_);$", re.MULTILINE)
_ALWAYS_TRIGGER = re.compile(r"\\\$auto\$verilog_backend\S+ +")
_MODULE = re.compile(r"^module ([^\s(]+).*?^endmodule$", re.MULTILINE | re.DOTALL)
_ESCAPE = "\\"
_ELEMENT_WIRE = re.compile(r"(\\\S+)\[(\d+)\] ")


def to_verilog(component: Hdl, name: str, sources: Mapping[Path, str] | None = None) -> str:
    """Return a module with the ports `aclk` and `aresetn`, and the component's own, flattened.

    The `sources` of the modules that it instantiates follow it, so that one file is a whole design.
    """
    top = Module()
    top.domains.sync = domain = ClockDomain()
    top.submodules.core = component
    clock, reset = Signal(name="aclk"), Signal(name="aresetn")
    top.d.comb += [domain.clk.eq(clock), domain.rst.eq(~reset)]
    ports = {"aclk": (clock, PortDirection.Input), "aresetn": (reset, PortDirection.Input)}
    for path, member, value in component.signature.flatten(component):
        direction = PortDirection.Output if member.flow == Out else PortDirection.Input
        ports["_".join(path)] = Value.cast(value), direction
    design = Fragment.get(top, None).prepare(ports=ports, hierarchy=(name,))
    with _bundled_yosys():
        text, _ = verilog.convert_fragment(design, emit_src=False, strip_internal_attrs=True)
    # Under Icarus an initialised declaration wakes no `always @*`, so its outputs would stay X.
    text = _ALWAYS_TRIGGER.sub("wake$ ", text)
    text = text.replace("  reg wake$ = 0;", "  reg wake$ ;\n  initial wake$ = 0;")
    # A RAM's output would be X until its first read. Synthesis would spend logic on a first value.
    text = _READ_REGISTER.sub(r"\g<0> `ifndef SYNTHESIS initial \1 = 0; `endif", text)
    # Amaranth names a wire `a[3]` for an element of the array `a`. ABC9 gives bit 3 of `a` that
    # name too, and Yosys then fails on some designs.
    text = _ELEMENT_WIRE.sub(r"\1.\2 ", text)
    text = text.replace("\\$signature__", "\\ram__")  # the ports of a memory, which have no name
    text = _ZEROED_MEMORY.sub(_zeroing_loop, text)
    # Only the modules are kept, since Yosys's banner names the machine that built it.
    modules = with_named_wires({found[1]: found[0] for found in _MODULE.finditer(text)})
    summaries = _summaries(design)
    text = "".join(
        f"\n{summaries[module.removeprefix(_ESCAPE)].comment()}{body}\n"
        for module, body in modules.items()
    )
    for path, source in (sources or {}).items():
        # Tools then give the file's own name and lines in their messages.
        file = re.sub(r"[^\w.-]", "_", path.name, flags=re.ASCII)
        # One that turns implicit nets off must not do so for whatever is compiled after it.
        text += f'\n`line 1 "{file}" 0\n{source}\n`default_nettype wire\n'
    return text


def _summaries(design: Hdl) -> dict[str, Summary]:
    """Return what each module is, by its name. One that does not say is a part of its parent."""
    summaries: dict[str, Summary] = {}
    for fragment, place in design.fragments.items():
        blocks = (each for each in fragment.origins or () if isinstance(each, Component))
        summary = next((block.summary() for block in blocks), None)
        if len(place.name) == 1:
            what = (
                "The top: it gives the module below plain ports, a clock and an active-low reset."
            )
            summary = Summary(what, "it adds none.")
        elif summary is None:
            parts = (each.what for each in fragment.origins or () if isinstance(each, Part))
            what, parent = next(parts, place.name[-1]), place.name[-2]
            sizes = summaries[".".join(place.name[:-1])].parameters
            summary = Summary(
                f"A part of {parent}: {what}.", f"it is included in that of {parent}.", sizes
            )
        summaries[".".join(place.name)] = summary
    return summaries


def _zeroing_loop(found: re.Match[str]) -> str:
    """Return one loop in place of a line for each word of a memory.

    It only keeps X out of a simulation, and Yosys would take minutes to unroll it.
    """
    memory, last, zero = found.groups()
    index = "i_" + re.sub(r"\W", "_", memory.strip())
    return (
        f"`ifndef SYNTHESIS\n  integer {index};\n"
        f"  initial for ({index} = 0; {index} <= {last}; {index} = {index} + 1)\n"
        f"    {memory}[{index}] = {zero};\n`endif\n"
    )


@contextmanager
def _bundled_yosys() -> Iterator[None]:
    """Make Amaranth use its own Yosys, since one on PATH would give other text."""
    chosen = "AMARANTH_USE_YOSYS" in os.environ
    os.environ.setdefault("AMARANTH_USE_YOSYS", "builtin")
    try:
        yield
    finally:
        if not chosen:
            del os.environ["AMARANTH_USE_YOSYS"]
