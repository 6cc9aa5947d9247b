"""The Verilog says what each module is, and names its wires."""

import re

import pytest
from amaranth.hdl import Module, Signal
from amaranth.lib.wiring import In, Out

import codesign as cd
from codesign.rtl.naming import with_named_wires
from codesign.rtl.ports import Component
from codesign.rtl.summary import Summary, hierarchy
from codesign.rtl.verilog import to_verilog
from tests.support.sparse import kernel_case


class Counter(Component):
    step: In(1)
    is_full: Out(1)

    def summary(self):
        return Summary("A counter */ `define X\nmodule y;", "1 cycle.", {"bits": 4})

    def elaborate(self, platform):
        m, count = Module(), Signal(4, name="count")
        m.submodules.inner = inner = Module()
        with inner.If(self.step & (count != 9)):
            inner.d.sync += count.eq(count + 1)
        m.d.comb += self.is_full.eq((count > 7) & self.step)
        return m


def test_a_wire_is_named_after_what_it_feeds():
    text = to_verilog(Counter(), "top")
    assert "count <= count$next" in text
    assert re.search(r"assign count\$\d+ += count \+ 1'h1", text)
    assert re.search(r"assign is_full\$\d+ += count > 3'h7", text)
    assert not re.search(r"\\\$", text)


def test_a_new_name_takes_no_old_one():
    body = "  assign \\$1  = ~ a;\n  assign y = \\$1  & \\y$1 ;\n"
    assert with_named_wires({"m": body})["m"] == body.replace("\\$1", "y$2")


def test_a_summary_stays_a_comment():
    text = to_verilog(Counter(), "top")
    assert "*/ `" not in text and "\nmodule y" not in text
    _, core, inner = hierarchy(text).splitlines()
    assert core.startswith("  - `core`: A counter") and inner.startswith("    - `inner`")


@pytest.mark.slow
@pytest.mark.parametrize("style", ["engine", "dataflow", "sparse"])
def test_every_module_of_a_bundle_is_described_and_mapped(style, tmp_path):
    if style == "sparse":
        front = cd.explore(kernel_case("spmv", 0.3)[0])
    else:
        front = cd.explore("example:mlp", max={"macs": 4 if style == "engine" else 30}, style=style)
    front.fastest().build(tmp_path)
    text, readme = (tmp_path / "accelerator.v").read_text(), (tmp_path / "README.md").read_text()
    modules = re.findall(r"((?:^//.*\n)*)^module \\?([^\s(]+)", text, re.MULTILINE)
    for comment, name in modules:
        assert all(f"// {field}:" in comment for field in ("Module", "Parameters", "Latency"))
        assert f"`{name.rpartition('.')[2]}`" in readme
    wires = re.findall(r"^  (?:wire|reg) (?:\[\d+:0\] )?(\S+)", text, re.MULTILINE)
    anonymous = [name for name in wires if re.match(r"\\(\$|port\$)", name)]
    assert len(modules) > 10 and len(anonymous) < 0.03 * len(wires)
