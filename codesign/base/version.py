"""The package's version, and the generator's."""

VERSION = "0.1.0"

# Raise this when the same design would get other Verilog, cycles or area. Stored designs
# from another generator are then re-costed with a notice.
GENERATOR = 4
