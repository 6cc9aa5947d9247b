"""The pattern language in which kernels and rules are declared."""
