"""How boxes are stored and measured: upright ones 16 at a time, and other shapes one by one."""
