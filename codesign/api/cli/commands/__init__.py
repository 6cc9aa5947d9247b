"""The commands, as a thin layer over the library. Each returns what it has to say."""

from codesign.api.cli.commands.fronts import compare, explain, explore, sweep
from codesign.api.cli.commands.graphs import check, convert, einsum, show
from codesign.api.cli.commands.hardware import build, calibrate, synth, verify
from codesign.api.cli.commands.software import export, run, tune
from codesign.api.cli.commands.tools import doctor, load_plugins, prove

__all__ = [
    "build",
    "calibrate",
    "check",
    "compare",
    "convert",
    "doctor",
    "einsum",
    "explain",
    "explore",
    "export",
    "load_plugins",
    "prove",
    "run",
    "show",
    "sweep",
    "synth",
    "tune",
    "verify",
]
