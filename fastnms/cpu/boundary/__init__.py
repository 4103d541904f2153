"""All that touches a Python object or the GIL. Kernels get spans from it, and fill its spans."""
