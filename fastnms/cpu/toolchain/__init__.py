"""From kernels to machine code, for the JIT and for wheels, and the JIT's disk cache."""
