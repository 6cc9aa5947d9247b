"""The software half: loop trees, buffers, accelerator programs and their timing."""
