"""Random cases, on the reference, C, emulated CUDA and RTL. `python -m tests.campaign` runs it."""
