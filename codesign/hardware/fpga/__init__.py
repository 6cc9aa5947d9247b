"""Machine models, FPGA families, and the area model of each."""
