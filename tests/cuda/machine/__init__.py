"""Stand-ins for a machine with two GPUs. Each changes the process that loads it for good."""
