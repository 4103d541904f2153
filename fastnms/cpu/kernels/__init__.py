"""The Numba kernels. `entries` holds those that Python calls; start reading at `pipeline`."""
