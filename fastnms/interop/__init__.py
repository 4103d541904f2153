"""Other libraries: their arrays, torch's tracers, and ONNX."""
