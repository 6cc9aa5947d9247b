"""Index notation as C and CUDA C, by way of indexed streams."""
