"""Defines what agents, strategies and environments implement, and what the core gives them."""
