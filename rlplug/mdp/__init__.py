"""Finite Markov decision processes: the sparse model and its exact solver."""
