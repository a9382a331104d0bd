"""Rewriting a graph in TOSA's terms: integer steps for quantised tensors, then primitives."""
