"""The PYNQ-Z2's project: its class on the Verilated design, and its block design."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import pynq
from tests.toolflow.test_systems import network, small_design


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pynq")
    small_design(folder, "pynq-z2", 8).build(folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def server(bundle, verilator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    sources = Path(pynq.__file__).with_name("pynq_board.cpp"), bundle / "accelerator.v"
    names = [Path(shutil.copy(path, folder)).name for path in (*sources, bundle / "sim/system.v")]
    verilator.compile_program(folder, ["--top-module", "system"], names)
    return folder / "simulation"


@pytest.mark.slow
@pytest.mark.parametrize("forgotten", [None, "flush", "invalidate"])
def test_the_class_is_right_behind_a_write_back_cache(bundle, server, forgotten, monkeypatch):
    inputs = np.random.default_rng(0).integers(-128, 128, (3, 1, 10, 10, 4), np.int8)
    with subprocess.Popen(server, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        monkeypatch.setitem(sys.modules, "pynq", board := pynq.StandIn(process))
        monkeypatch.syspath_prepend(bundle / "board")
        accelerator = runpy.run_path(bundle / "board/overlay.py")["Accelerator"]()
        if forgotten:  # which shows that the stand-in can tell
            monkeypatch.setattr(type(accelerator._memory), forgotten, lambda self: None)
        outputs, cycles = accelerator.run(inputs), accelerator.cycles
        monkeypatch.setattr(type(accelerator._memory), "flush", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            accelerator.run(inputs)
    assert np.array_equal(outputs, network().evaluate(inputs)) == (not forgotten)
    assert len(cycles) == 3 and min(cycles) > 1000
    assert board.loaded == [str(bundle / "board/accelerator.bit")] and board.Clocks.fclk0_mhz == 100
    assert f"-offset 0x{board.window[0]:X} " in (bundle / "board/block_design.tcl").read_text()


def test_the_script_names_only_ports_that_the_accelerator_has(bundle):
    script = (bundle / "board/block_design.tcl").read_text()
    header = re.search(
        r"module accelerator\((.*?)\);", (bundle / "accelerator.v").read_text(), re.S
    )
    ports = set(re.findall(r"\w+", header[1]))
    named = set(re.findall(r"accelerator/(\w+)", script))
    assert named == {"aclk", "aresetn", "m_axi", "s_axi"}
    assert all(name in ports or f"{name}_araddr" in ports for name in named)
    assert "-part xc7z020clg400-1" in script and "@" not in script
