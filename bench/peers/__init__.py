"""How other libraries, or plain NumPy, do each job. A library that is not installed is left out."""
