"""Attention on the CPU, in tiles that never leave the cache."""
