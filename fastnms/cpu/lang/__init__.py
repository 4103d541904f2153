"""The language of the kernels. `from fastnms.cpu.lang import *` gives a kernel all of it.

Each *primitive* is a plain Python function, and below it stands the LLVM code that replaces it
when a kernel is compiled. So every kernel runs both ways, with the same bits as its result.
`min` and `max` are among them, since Python's own cannot take vectors.
"""

from fastnms.cpu.lang.functions import *
from fastnms.cpu.lang.lanes import *
from fastnms.cpu.lang.library import *
from fastnms.cpu.lang.loads import *
from fastnms.cpu.lang.records import *
from fastnms.cpu.lang.scalars import *
from fastnms.cpu.lang.spans import *
