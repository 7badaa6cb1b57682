"""Reinforcement learning with agents, exploration strategies and environments swapped by name."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that a plugin or a command pays only for what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
