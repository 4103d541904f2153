"""How work is cut up. The kernels are right for any such sizes, and the tests shrink them.

They come from counting operations, not from timing a GPU.
"""

# Every launch has this shape and its kernel strides over the work, so no input can exceed a
# launch limit.
BLOCKS = 256
THREADS = 512

WORD = 32  # the bits in use of a 32-bit word of a mask; it divides THREADS
WINDOW = 8192  # the most boxes in one round of greedy NMS, whose mask then takes 8 MB
SLICES = 32  # the threads that share one box's comparisons
FAN_IN = 32  # the sorted runs that one pass merges
