"""The CPU target. This folder's own files are plain Python; its subfolders need Numba."""
