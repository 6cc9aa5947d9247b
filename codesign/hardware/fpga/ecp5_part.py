"""Lattice's names for ECP5 parts, as nextpnr's options."""

import re

EXAMPLE = "LFE5U-85F-6BG381C"

_NAME = re.compile(r"LFE5U(M|M5G)?-(12|25|45|85)F-([678])(BG|MG|TG)([0-9]+)[CI]?")
_PACKAGES = {"BG": "CABGA", "MG": "CSFBGA", "TG": "TQFP"}


def nextpnr_options(part: str) -> list[str]:
    """Return the options that name an ECP5 part to nextpnr, or none if it is no such name."""
    if not (found := _NAME.fullmatch(part)):
        return []
    variant, size, speed, package, pins = found.groups()
    device = f"--u{variant.lower()}-{size}k" if variant else f"--{size}k"
    return [device, "--package", _PACKAGES[package] + pins, "--speed", speed]
