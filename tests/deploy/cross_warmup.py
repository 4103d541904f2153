"""Fills the cache for aarch64 from another machine: an emulated LLVM is many times slower.

An emulated Python finds the entries if it has the same versions of Python, Numba and llvmlite.
"""

from llvmlite import binding as llvm

import fastnms

TRIPLE = "aarch64-unknown-linux-gnu"

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
llvm.get_process_triple = lambda: TRIPLE
llvm.Target.from_default_triple = lambda: llvm.Target.from_triple(TRIPLE)

fastnms.warmup()
