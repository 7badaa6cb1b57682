"""Evaluates a policy, by playing episodes and exactly on a model."""
