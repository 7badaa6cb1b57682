"""What a check reports."""

from collections.abc import Callable
from dataclasses import dataclass

from rlplug.errors import cause
from rlplug.views.text import printable


class Fault(Exception):
    """A check failed. The message says what was seen, and what is probably wrong."""


class Skip(Exception):
    """A check does not apply."""


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    check: str
    result: str
    """ok, FAILED or skipped."""
    detail: str = ""


def finding(check: str, test: Callable[[], object]) -> Finding:
    try:
        test()
    except Skip as skip:
        return Finding(check, "skipped", str(skip))
    except Fault as fault:
        return Finding(check, "FAILED", str(fault))
    except Exception as error:  # the plugin's own, most likely
        return Finding(check, "FAILED", cause(error))
    return Finding(check, "ok")


@dataclass(frozen=True, repr=False)
class Report:
    """True if nothing failed, so that a test can be `assert rlplug.check("mine")`."""

    name: str
    findings: list[Finding]

    @property
    def failed(self) -> list[str]:
        return [found.check for found in self.findings if found.result == "FAILED"]

    def __bool__(self) -> bool:
        return not self.failed

    def __repr__(self) -> str:
        lines = [f"  {f.result:8}{f.check}{f': {f.detail}' if f.detail else ''}" for f in self.findings]
        verdict = "passes" if self else f"fails {len(self.failed)} of {len(self.findings)} checks"
        return printable("\n".join([f"{self.name} {verdict}", *lines]))
