"""The operators' test rows, with a module for each module of `aclnn.ops`.

Each has `ROWS`, and `RULES`: lines that say what phase 1 accepts. A line has three cells.

1. The operators, and the dtype of their tensors, with a shape for the row's `call` unless [2,64].
2. Changes to that call. A tensor is written as in `f32[2,64]`, and `out=...` leaves every output
   to the operator.
3. The argument that is blamed, or nothing if the call is accepted. That holds on `native`, the 910b
   and the 950. With `on` and some chips, those refuse the call, and every other profile takes it.
"""
