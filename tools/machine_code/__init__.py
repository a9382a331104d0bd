"""What the kernels cost in an H100's machine code. It needs no GPU."""
