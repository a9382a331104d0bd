"""Rewrites of an aten graph, made before its nodes are placed. PyTorch can still run the result."""
