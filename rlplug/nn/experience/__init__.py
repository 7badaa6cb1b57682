"""Where transitions wait until they are learned from."""
