"""Matrix products and convolutions on the CPU: one kernel, blocked for the caches."""
