"""What `build` writes: the Verilog, and all that it takes to simulate, place and drive it."""
