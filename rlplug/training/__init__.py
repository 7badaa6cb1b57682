"""Runs agents in environments: recorded training, evaluation, and exact scores."""
