"""Numba kernels over NumPy arrays. Nothing here imports torch."""
