"""This package has the sparse model of a finite Markov decision process, and its exact solver."""
