"""How work is cut up. The kernels are right for any such sizes, and the tests shrink them.

They come from counting operations, not from timing a GPU.
"""

# The shape of most launches. A kernel strides over its work, so no input can exceed a launch limit.
BLOCKS = 256
THREADS = 512

TILE = 1024  # the keys that one block sorts, with a thread each; a power of two
FAN_IN = 32  # the sorted runs that one pass merges; a power of two
WORD = 32  # the bits in use of a 32-bit word of a mask; it divides THREADS and TILE
WINDOW = 8192  # the most boxes in one round of greedy NMS, whose mask then takes 8 MB
SLICES = 32  # the threads that share one box's comparisons

# One block makes all of a group's picks in Soft-NMS, at some 50 instructions a box for each.
SOFT_STEPS = 8192**2  # the most boxes times picks
