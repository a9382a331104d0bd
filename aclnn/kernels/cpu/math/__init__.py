"""How each instruction is spelt on vectors, for each instruction set."""
