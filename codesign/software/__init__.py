"""A plan as nests of loops that a user can reshape, for the CPU and the GPU alike."""
