"""What `run.json` holds. No other file knows its keys, but for those of the config and the summary."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict

from rlplug.runs.tensors import FORMAT

DONE = ("finished", "reached target")
"""The statuses of a run that is trained and scored."""
_LATER_SETTINGS = {"memory": False, "finite_horizon": False, "diagnose": True, "init": None}
"""What a stored config that lacks one of these settings means."""


class _Stored(BaseModel):
    """A part of `run.json`. Keys that it does not know are passed over."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Resume(_Stored):
    """One resume of a run."""

    step: int
    exact: bool | None
    """None where state outside the environment's attributes cannot be ruled out."""
    inexact: str | None
    changed: list[str]
    unkept: list[str] = []
    """What the environment had changed, and could not be stored."""
    new_problem: bool = False


class Provenance(_Stored):
    """What a run's result depends on, besides its config."""

    model: str | None
    sources: dict[str, str | None]
    versions: dict[str, str]


class Record(Provenance):
    """A run's config, results and history."""

    config: dict[str, Any]
    """As `rlplug.config.stored` writes it."""
    summary: dict[str, Any] = {}
    python_objects: list[str]
    imports: list[str]
    resumes: list[Resume] = []
    data: dict[str, str | None] = {}
    """The digest of each file that the environments read."""
    settings: dict[str, int] = {}
    """Digests of the attributes of an environment that came from Python, whose options no config holds."""
    format: int = FORMAT

    @property
    def is_finished(self) -> bool:
        return self.summary.get("status") in DONE

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Record":
        data = _from_format_1(data) if data["format"] == 1 else data
        return cls.model_validate(data | {"config": _LATER_SETTINGS | data["config"]})


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    """It left objects and text untagged, had no held-out problems, and scored every seed on the same episodes."""

    def tagged(value: Any, has_objects: bool) -> Any:
        if isinstance(value, list):
            return [tagged(item, has_objects) for item in value]
        if isinstance(value, dict):
            return {key: item if key == "name" else tagged(item, has_objects) for key, item in value.items()}
        if isinstance(value, str) and has_objects and re.fullmatch("<.+>", value):
            return {"$object": value}
        ambiguous = isinstance(value, str) and re.fullmatch(r"\W*(\d[\d\W]*|false|no|off)\W*", value, re.I)
        return {"$text": value} if ambiguous else value

    config = {"eval_env": None, "test_env": None} | data["config"]
    for key in {"env", "wrappers", *data["python_objects"]}:
        config[key] = tagged(config[key], key in data["python_objects"])
    summary = data["summary"]
    if summary.get("status") in DONE and "mean_return" not in summary:
        summary = summary | {"status": "trained"}
    return data | {"config": config, "summary": summary}
