"""Launching compiled kernels, from tables of plain data.

`run` uses this package, and `export` copies it into the folder that it writes. So it imports only
the standard library, NumPy, CuPy and itself.

batches.py   runs many samples in batches, on either backend
cpu.py       calls C kernels: whole samples on each thread, or else the tasks of blocks.py
bands.py     says which bands of one tensor a band of another needs; tasks.py runs such a graph
cuda.py      launches CUDA kernels through CuPy
exported.py  opens an exported folder
"""
