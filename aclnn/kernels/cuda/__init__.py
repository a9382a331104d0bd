"""Loop programs scheduled for blocks and warps, and spelled as CUDA C. Nothing here needs CUDA."""
