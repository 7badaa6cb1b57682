"""Defines the public functions, such as `train`, `resume`, `load` and `evaluate`."""
