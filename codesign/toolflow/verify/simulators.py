"""Finding a Verilog simulator, building with it into the cache, and running cocotb on it."""

import os
import re
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Self
from xml.etree import ElementTree

from codesign.base.cache import cached, lookup
from codesign.base.errors import ToolError
from codesign.base.files import digest
from codesign.base.progress import progress
from codesign.base.tools import BUNDLED_TOOLS, ToolFailed, run_tool

OLDEST_VERILATOR = (5, 36)  # that cocotb compiles with
WAVES_FILE = "dump.vcd"


def libpython() -> str | None:
    """The shared Python library, without which cocotb cannot run."""
    import find_libpython

    found: str | None = os.environ.get("LIBPYTHON_LOC") or find_libpython.find_libpython()
    return found


@dataclass(frozen=True)
class Simulator(ABC):
    NAME: ClassVar[str]
    INSTALL: ClassVar[str]

    program: Path
    version: str

    @classmethod
    @abstractmethod
    def find(cls) -> Self | None: ...

    @abstractmethod
    def _compile(self, folder: Path, files: list[str], top: str, waves: bool) -> None: ...

    @abstractmethod
    def _command(self, build: Path, waves: bool) -> list[str | Path]: ...

    def build(self, sources: Mapping[str, str], top: str, *, waves: bool = False) -> Path:
        """The folder of the compiled design. `sources` are texts by file name."""
        from cocotb_tools import config

        def make(folder: Path) -> None:
            for name, text in sources.items():
                (folder / name).write_text(text, encoding="utf-8")
            with progress(f"compiling the design with {self.NAME}"):
                self._compile(folder, list(sources), top, waves)

        tools = self.version, version("cocotb"), str(config.libs_dir)
        return cached(self.NAME, digest(*tools, top, str(waves), *sources, *sources.values()), make)

    def run(
        self, build: Path, top: str, module: str, folder: Path, *, waves: bool = False, **extra: str
    ) -> None:
        """Run the cocotb tests of a Python module in `folder`. Raises unless they all pass."""
        from cocotb_tools import config

        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("COCOTB", "GPI_"))}
        settings = {
            "COCOTB_TOPLEVEL": top,
            "COCOTB_TEST_MODULES": module,
            "COCOTB_RANDOM_SEED": "0",
            "COCOTB_REWRITE_ASSERTION_FILES": "",
            "COCOTB_TRUST_INERTIAL_WRITES": str(int(isinstance(self, Verilator))),
            "GPI_USERS": f"{libpython()};{config.pygpi_entry_point()}",
            "PYGPI_PYTHON_BIN": sys.executable,
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        }
        log = run_tool(self._command(build, waves), cwd=folder, env=inherited | settings | extra)
        results = folder / "results.xml"
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
        if not cases or any(c.find(bad) is not None for c in cases for bad in ("failure", "error")):
            raise ToolFailed(f"cocotb on {self.NAME}", log)


class Verilator(Simulator):
    NAME = "verilator"
    INSTALL = "install Verilator 5.036 or later, as with `conda install -c conda-forge verilator`"

    @classmethod
    def find(cls) -> Self | None:
        for folder in (BUNDLED_TOOLS, None):
            if program := shutil.which("verilator", path=folder):
                try:
                    text = run_tool([program, "--version"], env=_beside(Path(program))).strip()
                except ToolError:
                    continue
                found = re.search(r"Verilator (\d+)\.(\d+)", text)
                if found and tuple(map(int, found.groups())) >= OLDEST_VERILATOR:
                    return cls(Path(program), text)
        return None

    def _compile(self, folder: Path, files: list[str], top: str, waves: bool) -> None:
        from cocotb_tools import config

        # Its makefiles cannot work under a path with a space, so they see only relative ones.
        shutil.copy(config.share_dir / "lib" / "verilator" / "verilator.cpp", folder)
        libs = config.libs_dir
        options = ["--vpi", "--top-module", top]
        options += ["-LDFLAGS", f"'-Wl,-rpath,{libs}' '-L{libs}' -lcocotbvpi_verilator"]
        options += ["--trace", "--no-trace-top"] * waves
        options += [] if any(name.endswith(".vlt") for name in files) else ["--public-flat-rw"]
        self.compile_program(folder, options, ["verilator.cpp", *files])

    def compile_program(self, folder: Path, options: list[str], files: list[str]) -> None:
        """Make the program `simulation` from the folder's files, one of which has its `main`."""
        usual = ["--cc", "--exe", "--prefix", "Vtop", "-o", "simulation", "-Mdir", "work"]
        usual += ["--timescale", "1ns/1ps", "--x-assign", "fast"]
        usual += ["-Wno-fatal", "-Wno-lint", "-Wno-style", "--output-split", "40000"]
        env = _beside(self.program)
        run_tool([self.program, *usual, *options, *files], cwd=folder, env=env)

        # The run-time library takes longer to compile than a small design, and never changes.
        features = (option for option in options if option in ("--vpi", "--trace"))
        work, key = folder / "work", digest(self.version, str(self.program), *features)
        shared = lookup("verilated", key)
        for known in shared.glob("*.o") if shared else ():
            shutil.copy(known, work)
        cores = str(os.cpu_count() or 1)
        make = ["make", "-j", cores, "-f", "Vtop.mk", f"PYTHON3={sys.executable}", "OPT_FAST=-O1"]
        run_tool([*make, "CURDIR=."], cwd=work, env=env)

        def keep_library(into: Path) -> None:
            for built in work.glob("verilated*.o"):
                shutil.copy(built, into)

        cached("verilated", key, keep_library)
        (work / "simulation").rename(folder / "simulation")
        shutil.rmtree(work)

    def _command(self, build: Path, waves: bool) -> list[str | Path]:
        return [build / "simulation", *["--trace"] * waves]


class Icarus(Simulator):
    NAME = "icarus"
    INSTALL = "install Icarus Verilog, as with `apt install iverilog`"

    @classmethod
    def find(cls) -> Self | None:
        program = shutil.which("iverilog")
        if not program or not shutil.which("vvp"):
            return None
        return cls(Path(program), run_tool([program, "-V"]).splitlines()[0])

    def _compile(self, folder: Path, files: list[str], top: str, waves: bool) -> None:
        (folder / "options").write_text("+timescale+1ns/1ps\n")
        options = ["-g2012", "-s", top, "-f", "options", "-o", "simulation", *["-DWAVES"] * waves]
        run_tool([self.program, *options, *(f for f in files if f.endswith(".v"))], cwd=folder)

    def _command(self, build: Path, waves: bool) -> list[str | Path]:
        from cocotb_tools import config

        return ["vvp", "-m", config.lib_entry("vpi", "icarus"), build / "simulation"]


SIMULATORS: dict[str, type[Simulator]] = {kind.NAME: kind for kind in (Verilator, Icarus)}


def _beside(program: Path) -> dict[str, str]:
    """An environment in which the tools that came with `program` are found first."""
    env = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MFLAGS")}
    return env | {"PATH": f"{program.parent}{os.pathsep}{env.get('PATH', '')}"}
