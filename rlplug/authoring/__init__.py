"""Gives plugin authors a package to start from, and checks for common bugs."""
