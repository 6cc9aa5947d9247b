"""Kernels as C99 statements, which CUDA and the driver share."""
