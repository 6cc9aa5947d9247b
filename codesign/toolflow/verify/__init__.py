"""The harness that runs a design on its Verilog."""
