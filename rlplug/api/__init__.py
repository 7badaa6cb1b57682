"""The Python interface. This is the only layer that turns names into objects."""
