"""Defines what `run.json` holds."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from rlplug.runs.migrations import migrate_record
from rlplug.runs.tensors import FORMAT


class Status(StrEnum):
    """The stage that a run has reached, or the way that it ended. A summary holds the plain string."""

    TRAINING = "training"
    KILLED = "killed"
    """It was training, and its process is gone."""
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    DIVERGED = "diverged"
    TRAINED = "trained"
    """Training is over, and the score is still missing."""
    FINISHED = "finished"
    REACHED_TARGET = "reached target"
    SAVED = "saved"
    """It holds only a policy, such as one from a user's own loop."""


class _Stored(BaseModel):
    """A part of `run.json`. Keys that it does not know are passed over."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Resume(_Stored):
    """One resume of a run."""

    step: int
    exact: bool | None
    """This is True if the run goes on as an unbroken one would, and None if hidden state may prevent that."""
    inexact: str | None
    changed: list[str]
    unkept: list[str] = []
    """These are the environment's attributes that had changed and could not be stored."""
    new_problem: bool = False


class Fingerprint(_Stored):
    """Digests by which a run knows its environment again."""

    rollout: list[int | None]
    """A digest for each of some seeded random steps."""
    repeats: bool = False
    """It is True if another instance gave the same rollout, so that a different one means a change."""
    data: dict[str, int]
    """A digest for each attribute that holds arrays or containers."""
    numbers: dict[str, int]
    """A digest for each attribute that is a single number."""


class Provenance(_Stored):
    """The code and the versions that a run's result depends on, besides its config."""

    model: str | None
    """This is a digest of the environment's exact model, if it has one."""
    sources: dict[str, str | None]
    """This holds a digest of the code in each role, such as "agent" or "env", or None where that is unknown."""
    versions: dict[str, str]

    def changed_sources(self, earlier: "Provenance") -> list[str]:
        """Return the roles whose code differs from the earlier one."""
        return [role for role, digest in self.sources.items() if earlier.sources.get(role) != digest]

    def changed_versions(self, earlier: "Provenance") -> list[str]:
        """Return the packages that had another version earlier."""
        return [
            name for name, number in self.versions.items() if earlier.versions.get(name, number) != number
        ]


class Record(Provenance):
    """A run's config, results and history."""

    config: dict[str, Any]
    """The resolved config, as `rlplug.config.stored` writes it."""
    summary: dict[str, Any] = {}
    python_objects: list[str]
    imports: list[str]
    resumes: list[Resume] = []
    fingerprints: dict[str, Fingerprint] = {}
    """The fingerprints of `env`, and of `eval_env` and `test_env` where the run has them."""
    secrets: dict[str, Any] = Field({}, exclude=True, repr=False)
    """The values of the secrets that a config of format 1 or 2 held."""
    format: int = FORMAT

    @property
    def is_finished(self) -> bool:
        return self.summary.get("status") in (Status.FINISHED, Status.REACHED_TARGET)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Record":
        return cls.model_validate(migrate_record(data))
