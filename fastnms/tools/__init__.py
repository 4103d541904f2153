"""The command line, and the commands for deployment."""
