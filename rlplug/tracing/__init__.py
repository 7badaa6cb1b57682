"""Writes a trained policy as an ONNX graph, by running its NumPy code on symbolic arrays."""
