"""The CUDA target. `availability`, `errors`, `library` and `views` need no Numba."""
