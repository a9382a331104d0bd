"""Compiling, loading and running CPU kernels."""
