"""Defines the error for a user's mistake, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from os import PathLike
from pathlib import Path

MASK = "***"
_SHORTEST_REDACTED = 6  # masking a value such as "1" would garble every message
_redacted: set[str] = set()


def redact_from_messages(secret: str) -> None:
    """Mask `secret` in later messages, which may quote the exceptions of code that was given it."""
    if len(secret) >= _SHORTEST_REDACTED:
        _redacted.update([secret, repr(secret)[1:-1]])


def redacted(text: str) -> str:
    """Return `text` without the value of any secret that this process has handed to a constructor."""
    for secret in sorted(_redacted, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def normal_name(name: str) -> str:
    """Return the form in which names are compared: they ignore letter case, and `_` equals `-`."""
    return name.strip().lower().replace("_", "-")


def closest(word: str, known: Iterable[str]) -> list[str]:
    by_normal = {normal_name(name): name for name in known}
    return [by_normal[match] for match in get_close_matches(normal_name(word), by_normal, n=3)]


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence with the closest matches to `word`, or else with all the choices."""
    choices = sorted(known)
    if matches := closest(word, choices):
        return f"Did you mean {' or '.join(matches)}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def short_path(path: str | PathLike[str]) -> Path:
    """Return a path to show or to type, which is relative to the working folder, if it lies within that."""
    path, here = Path(path), Path.cwd()
    return path.relative_to(here) if path.is_relative_to(here) else path


def cause(error: BaseException) -> str:
    return redacted(str(error) if isinstance(error, RlplugError) else f"{type(error).__name__}: {error}")


class RlplugError(Exception):
    """This reports a mistake in a config, a name, an environment or a file, with its cause and its fix."""

    suggest = staticmethod(suggest)

    def __init__(self, *args: object) -> None:
        super().__init__(*(redacted(arg) if isinstance(arg, str) else arg for arg in args))
