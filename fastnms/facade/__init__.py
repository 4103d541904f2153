"""The public functions. They check input, pick a target and return the caller's kind of array."""
