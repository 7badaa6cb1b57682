"""Defines the two kinds of text that a config marks."""


class Text(str):
    """This is meant as ordinary text, though it may look like a flag, a number or a key."""


class LeftOut(str):
    """This stands for a Python object that a stored config could not hold. It reads as "<DataFrame>"."""
