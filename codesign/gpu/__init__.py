"""From a schedule to CUDA C, run through CuPy or on the CPU."""
