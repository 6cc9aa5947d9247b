"""A LiteX SoC around the accelerator: a VexRiscv, LiteDRAM, a serial port, a ROM and a stack.

Usage: python3 soc.py [--simulation]

It reads settings.json beside it, and writes into build/: `top.v` with its constraints and a copy
of each other source, the C headers, and LiteDRAM's own code to start the DRAM. With --simulation
the DRAM and its PHY are LiteDRAM's model, and the serial port is a stream of bytes.
"""

import argparse
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import litex
from litedram import modules
from litedram.common import PhySettings
from litedram.init import get_sdram_phy_c_header
from litedram.phy import A7DDRPHY, HalfRateGENSDRPHY
from litedram.phy.model import SDRAMPHYModel
from litex.build.generic_platform import GenericPlatform, IOStandard, Misc, Pins, Subsignal
from litex.build.io import DDROutput
from litex.soc.cores.clock import ECP5PLL, S7IDELAYCTRL, S7PLL
from litex.soc.integration import export
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect import axi, wishbone
from litex_boards.platforms import digilent_arty, radiona_ulx3s
from migen import ClockDomain, ClockSignal, Instance, Memory, Module, ResetSignal

HERE = Path(__file__).resolve().parent
BUILD = HERE / "build"
ROM_BYTES, STACK_BYTES = 16384, 8192
REGISTERS = 0x8000_0000  # the accelerator's, where the processor does not cache


def clock_domain(owner: Any, name: str) -> Any:
    owner.clock_domains += (domain := ClockDomain(name))
    return domain


class Ulx3s:
    """A 16-bit SDRAM at twice the system's clock, which makes a port of 32 bits."""

    def __init__(self, hertz: float) -> None:
        self.hertz, self.dram = hertz, modules.MT48LC16M16(hertz, "1:2")
        self.platform = radiona_ulx3s.Platform(device="LFE5U-85F")

    def clocks(self) -> Any:
        platform, clocks, pll = self.platform, Module(), ECP5PLL()
        clocks.submodules.pll = pll
        clocks.comb += pll.reset.eq(platform.request("rst"))
        pll.register_clkin(platform.request("clk25"), 25e6)
        pll.create_clkout(clock_domain(clocks, "sys"), self.hertz)
        pll.create_clkout(clock_domain(clocks, "sys2x"), 2 * self.hertz)
        pll.create_clkout(clock_domain(clocks, "sys2x_ps"), 2 * self.hertz, phase=180)
        clocks.specials += DDROutput(1, 0, platform.request("sdram_clock"), ClockSignal("sys2x_ps"))
        # The board restarts unless the ESP32's GPIO0 is high. From revision 3.1 that is the pin
        # which LiteX knows. Before, it was L2, which is only pulled up since 3.1 may drive it.
        clocks.comb += platform.request("wifi_gpio0").eq(1)
        pulled_up = Pins("L2"), IOStandard("LVCMOS33"), Misc("PULLMODE=UP")
        platform.add_extension([("older_wifi_gpio0", 0, *pulled_up)])
        platform.request("older_wifi_gpio0")
        return clocks

    def phy(self) -> Any:
        return HalfRateGENSDRPHY(self.platform.request("sdram"), self.hertz)

    def phy_model(self) -> Any:
        # These are the real PHY's settings. Left to itself, the model would run at 1:1.
        settings = PhySettings(
            phytype="SDRAMPHYModel", memtype="SDR", databits=16, dfi_databits=16, nphases=2,
            rdphase=0, wrphase=0, cl=2, read_latency=(real := self.phy().settings).read_latency,
            write_latency=real.write_latency,
        )  # fmt: skip
        return SDRAMPHYModel(self.dram, settings)


class Arty:
    """A 16-bit DDR3 at four times the system's clock, which makes a port of 128 bits."""

    def __init__(self, hertz: float) -> None:
        self.hertz, self.dram = hertz, modules.MT41K128M16(hertz, "1:4")
        self.platform = digilent_arty.Platform(variant="a7-100")
        # LiteX's script would write a bitstream that misses its clock. It formats these lines, so
        # their braces are doubled.
        self.platform.toolchain.bitstream_commands += [
            "if {{[get_property SLACK [get_timing_paths CHECK]] < 0}} "
            '{{error "the design misses its timing; see top_timing.rpt"}}'.replace("CHECK", check)
            for check in ("-setup", "-hold")
        ]

    def clocks(self) -> Any:
        platform, clocks, pll = self.platform, Module(), S7PLL(speedgrade=-1)
        clocks.submodules.pll = pll
        clocks.comb += pll.reset.eq(~platform.request("cpu_reset"))
        pll.register_clkin(platform.request("clk100"), 100e6)
        pll.create_clkout(system := clock_domain(clocks, "sys"), self.hertz)
        pll.create_clkout(clock_domain(clocks, "sys4x"), 4 * self.hertz)
        pll.create_clkout(clock_domain(clocks, "sys4x_dqs"), 4 * self.hertz, phase=90)
        pll.create_clkout(reference := clock_domain(clocks, "idelay"), 200e6)
        clocks.submodules.idelayctrl = S7IDELAYCTRL(reference)
        platform.add_false_path_constraints(system.clk, pll.clkin)
        return clocks

    def phy(self) -> Any:
        pads = self.platform.request("ddram")
        return A7DDRPHY(pads, memtype="DDR3", nphases=4, sys_clk_freq=self.hertz)

    def phy_model(self) -> Any:
        return SDRAMPHYModel(self.dram, data_width=16, clk_freq=self.hertz)


BOARDS: dict[str, type[Ulx3s | Arty]] = {"ulx3s": Ulx3s, "arty": Arty}


def system(platform: Any, clocks: Any, phy: Any, dram: Any, settings: Any, uart: str) -> Any:
    """Return the SoC. It has no second cache, so no write is ever held back from the DRAM."""
    soc = SoCCore(
        platform, round(settings["clock_mhz"] * 1e6), cpu_type="vexriscv", with_ctrl=False,
        integrated_rom_size=ROM_BYTES, integrated_rom_init=[0] * (ROM_BYTES // 4),
        integrated_sram_size=STACK_BYTES, uart_name=uart, uart_baudrate=settings["baud"],
        timer_uptime=True,
    )  # fmt: skip
    soc.crg, soc.ddrphy = clocks, phy
    soc.add_sdram(phy=phy, module=dram, with_soc_interconnect=False)

    processor = wishbone.Interface(data_width=32, address_width=32, addressing="word")
    memory = SoCRegion(settings["memory_address"], settings["memory_bytes"], mode="rwx")
    soc.bus.add_slave("main_ram", processor, memory)
    pins = {"i_aclk": ClockSignal(), "i_aresetn": ~ResetSignal()}
    pins |= wired("processor", processor, "cyc stb we adr sel dat_w cti", "ack dat_r")
    pins |= dram_port(soc, "processor_port")
    if settings["identity"] is not None:
        registers = axi.AXILiteInterface(data_width=32, address_width=32)
        soc.bus.add_slave("accelerator", registers, SoCRegion(REGISTERS, 256, cached=False))
        pins |= wired("s_axi_aw", registers.aw, "valid", "ready", "")
        pins |= wired("s_axi_w", registers.w, "valid data strb", "ready", "")
        pins |= wired("s_axi_b", registers.b, "ready", "valid resp", "")
        pins |= wired("s_axi_ar", registers.ar, "valid", "ready", "")
        pins |= wired("s_axi_r", registers.r, "ready", "valid data resp", "")
        pins |= {f"i_s_axi_{name}addr": getattr(registers, name).addr[:8] for name in ("aw", "ar")}
        pins |= dram_port(soc, "accelerator_port")
    soc.specials += Instance("subsystem", **pins)
    return soc


def wired(prefix: str, record: Any, inputs: str, outputs: str, joint: str = "_") -> dict[str, Any]:
    """Return the pins of the subsystem that are joined to those signals of a record."""
    return {
        f"{direction}_{prefix}{joint}{name}": getattr(record, name)
        for direction, names in (("i", inputs), ("o", outputs))
        for name in names.split()
    }


def dram_port(soc: Any, name: str) -> dict[str, Any]:
    port = soc.sdram.crossbar.get_port()
    return (
        wired(f"{name}_cmd", port.cmd, "ready", "valid we addr")
        | wired(f"{name}_wdata", port.wdata, "ready", "data we")
        | wired(f"{name}_rdata", port.rdata, "valid data", "")
    )


def write_for_board(board: Ulx3s | Arty, settings: Any) -> Any:
    soc = system(board.platform, board.clocks(), board.phy(), board.dram, settings, "serial")
    soc.finalize()
    # The tools get copies, by relative paths: WebAssembly builds cannot open all others.
    board.platform.sources = [(name, "verilog", "work") for name in copy_sources(soc, settings)]
    soc.build(build_dir=str(BUILD), build_name="top", run=False)
    if (script := BUILD / "top.tcl").exists():  # so that it can go to a machine that has Vivado
        text = script.read_text(encoding="utf-8").replace(str(BUILD / "top.v"), "top.v")
        script.write_text(text, encoding="utf-8")
    return soc


def write_for_simulation(board: Ulx3s | Arty, settings: Any) -> Any:
    streams = (
        Subsignal(f"{side}_{name}", Pins(bits))
        for side in ("source", "sink")
        for name, bits in (("valid", 1), ("ready", 1), ("data", 8))
    )
    pins = [(name, 0, Pins(1)) for name in ("clock", "reset", "starved")]
    platform = GenericPlatform("model", [*pins, ("serial", 0, *streams)], name="model")
    clocks, phy = Module(), board.phy_model()
    domain = clock_domain(clocks, "sys")
    clocks.comb += [
        domain.clk.eq(platform.request("clock")),
        domain.rst.eq(platform.request("reset")),
    ]
    # Each bank is read from `top_bank<number>.init`, in which a test may put a large image.
    owners = (part._fragment.specials for _, part in phy._submodules)
    banks = (each for specials in owners for each in specials if isinstance(each, Memory))
    for number, bank in enumerate(banks):
        bank.name_override, bank.init = f"bank{number}", [0]

    soc = system(platform, clocks, phy, board.dram, settings, "sim")
    soc.add_config("BIOS_NO_DELAYS")  # the model needs no time to power up
    # The simulation waits for input only when the processor does, so that its cycles repeat.
    polled = soc.uart._rxempty
    is_starved = polled.we & polled.status & (soc.uart.tx_fifo.level == 0)
    soc.comb += platform.request("starved").eq(is_starved)
    soc.finalize()
    copy_sources(soc, settings)
    verilog = platform.get_verilog(soc.get_fragment(), name="top", regular_comb=False)
    for name, text in {"top.v": verilog.main_source, **verilog.data_files}.items():
        (BUILD / name).write_text(text, encoding="utf-8")
    return soc


def copy_sources(soc: Any, settings: Any) -> list[str]:
    sources = [Path(path) for path, *_ in soc.platform.sources] + [HERE / "subsystem.v"]
    if settings["identity"] is not None:
        sources.append(HERE.parent / "accelerator.v")
    return [Path(shutil.copy(source, BUILD)).name for source in sources]


def write_software(soc: Any) -> None:
    """Write the headers that describe the SoC, and copy LiteX's code that the monitor needs."""
    dram = soc.sdram.controller.settings
    texts = {
        "csr.h": export.get_csr_header(soc.csr_regions, soc.constants, soc.mem_map["csr"]),
        "mem.h": export.get_mem_header(soc.mem_regions),
        "soc.h": export.get_soc_header(soc.constants),
        "regions.ld": export.get_linker_regions(soc.mem_regions),
        "sdram_phy.h": get_sdram_phy_c_header(dram.phy, dram.timing, dram.geom),
    }
    (generated := BUILD / "include" / "generated").mkdir(parents=True)
    for name, text in texts.items():
        (generated / name).write_text(text, encoding="utf-8")
    package = Path(litex.__file__).parent / "soc"
    for name in ("libbase", "liblitedram", "include/hw"):
        shutil.copytree(package / "software" / name, BUILD / "include" / Path(name).name)
    for header in (package / "cores" / "cpu" / "vexriscv").glob("*.h"):
        shutil.copy(header, BUILD / "include")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the SoC into build/.")
    parser.add_argument("--simulation", action="store_true", help="with a model of the DRAM")
    write = write_for_simulation if parser.parse_args().simulation else write_for_board
    settings = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
    logging.disable(logging.INFO)
    shutil.rmtree(BUILD / "include", ignore_errors=True)
    BUILD.mkdir(exist_ok=True)
    write_software(write(BOARDS[settings["board"]](settings["clock_mhz"] * 1e6), settings))


if __name__ == "__main__":
    main()
