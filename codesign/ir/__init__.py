"""The loom graph, its validation, and the NumPy meaning of each kernel."""
