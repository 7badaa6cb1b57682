"""Joins an agent's Q-values to an exploration strategy, with visit counts and the value of future bonuses."""
