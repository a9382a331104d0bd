"""Taking tensors in, loading kernels, and launching them."""
