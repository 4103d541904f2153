"""The kernels: plain functions, which `launcher` compiles for the types of their arguments.

No kernel relies on the order of blocks, or reads what another block of its launch writes. Every
condition around a barrier has the same value in all threads of a block.

`type(x)(y)` converts `y` to the dtype of `x`, which keeps float64 out of the float32 kernels.
"""
