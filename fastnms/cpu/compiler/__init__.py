"""How kernels become machine code: JIT options, two small Numba types, and the disk cache."""
