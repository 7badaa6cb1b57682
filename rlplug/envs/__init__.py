"""Environments as a run meets them: built from a config, recorded, copied, and saved between episodes."""
