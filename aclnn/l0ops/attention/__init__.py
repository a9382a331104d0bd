"""Attention: its two primitives, what they mean in simpler ops, and the steps that use them."""
