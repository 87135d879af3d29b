"""Convex cells and integrals over them, in float64 Numba kernels. Nothing here knows of networks."""
