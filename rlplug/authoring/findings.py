"""Defines how a check passes, fails or is skipped, and the report of all checks."""

from collections.abc import Callable
from dataclasses import dataclass

from rlplug.errors import cause
from rlplug.views.text import printable


class CheckFailed(Exception):
    """A check failed. The message says what was seen, and what is probably wrong."""


class Skip(Exception):
    """A check does not apply."""


@dataclass(frozen=True)
class CheckResult:
    """This is the outcome of one check."""

    check: str
    result: str
    """It is ok, FAILED or skipped."""
    detail: str = ""


def run_check(check: str, test: Callable[[], object]) -> CheckResult:
    try:
        test()
    except Skip as skip:
        return CheckResult(check, "skipped", str(skip))
    except CheckFailed as fault:
        return CheckResult(check, "FAILED", str(fault))
    except Exception as error:  # the plugin's own, most likely
        return CheckResult(check, "FAILED", cause(error))
    return CheckResult(check, "ok")


@dataclass(frozen=True, repr=False)
class Report:
    """A report is true if nothing failed, so that a test can be `assert rlplug.check("mine")`."""

    name: str
    findings: list[CheckResult]

    @property
    def failed(self) -> list[str]:
        return [found.check for found in self.findings if found.result == "FAILED"]

    def __bool__(self) -> bool:
        return not self.failed

    def __repr__(self) -> str:
        lines = [f"  {f.result:8}{f.check}{f': {f.detail}' if f.detail else ''}" for f in self.findings]
        verdict = "passes" if self else f"fails {len(self.failed)} of {len(self.findings)} checks"
        return printable("\n".join([f"{self.name} {verdict}", *lines]))
