"""Which runs a saved comparison holds. Its folder may also have older runs that it has outdated."""

from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import BaseModel, ValidationError

from rlplug.errors import RlplugError
from rlplug.runs.folder import COMPARISON

EARLIER = "earlier-"


class ListedRun(BaseModel):
    """A run as `comparison.json` has it."""

    env: str
    agent: str
    exploration: str | None
    seed: int
    steps: int | None
    error: str | None
    folder: str
    new_scores: dict[str, Any] | None = None

    def path(self, comparison: Path) -> Path:
        """The comparison may have been moved, or be an earlier report, or be one of runs that lie elsewhere."""
        home = comparison.resolve().parent if comparison.resolve().name.startswith(EARLIER) else comparison
        inside = home / "runs" / PureWindowsPath(self.folder).name  # which takes either kind of slash
        return inside if inside.exists() else Path(self.folder)


class Listing(BaseModel):
    """What is read back from `comparison.json`."""

    runs: list[ListedRun]
    thresholds: dict[str, float | None]


def read_listing(folder: Path) -> Listing | None:
    path = folder / COMPARISON
    try:
        return Listing.model_validate_json(path.read_bytes()) if path.is_file() else None
    except ValidationError as error:
        raise RlplugError(f"{path} is damaged: {error.errors()[0]['msg']}. Move it elsewhere.") from None
