"""From the caller's arrays to groups for a method, and from its results to new arrays."""
