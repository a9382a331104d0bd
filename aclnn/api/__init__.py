"""What makes a function an operator: its definition, its two phases, `compose` and `vjp`."""
