"""Level-0 ops: the steps that a plan records, and the primitives that they are made of."""
