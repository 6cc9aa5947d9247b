"""Machine models and the structural cost of FPGA building blocks."""
