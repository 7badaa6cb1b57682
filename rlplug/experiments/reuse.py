"""Finds the folder in which a run of a comparison or a search belongs, and what of it is there already."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from rlplug.config.stored import keys_with_objects, same_data
from rlplug.envs.data_files import changed_files
from rlplug.errors import RlplugError
from rlplug.experiments.worker import SECONDS_TO_STOP
from rlplug.plans.run_plan import RunPlan
from rlplug.runs.files import quoted
from rlplug.runs.folder import RECORD, RunFolder
from rlplug.runs.locks import locked
from rlplug.runs.record import Record


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Hold the folder of a comparison or a search. An interruption says how to go on with it."""
    with locked(folder):
        try:
            yield
        except KeyboardInterrupt as interruption:
            interruption.add_note(
                f"What was learned is kept. To go on, repeat this with --out {quoted(folder)}"
            )
            raise


def identity(plan: RunPlan, *more: Any) -> str:
    """Equal only for the same config, versions, code and init. What cannot be hashed is never equal."""
    init = [plan.source.digest()] if plan.source else []
    if keys_with_objects(plan.config) or None in [*plan.provenance.sources.values(), *init]:
        return uuid.uuid4().hex[:10]
    described = json.dumps([plan.config | {"seed": None}, dict(plan.provenance), more, *init], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:10]


def place_for(path: Path, config: dict[str, Any]) -> tuple[Path, Record | None]:
    """The folder, and its record if it has one. A run on data that has changed since keeps its own folder."""
    for number in count(1):
        place = path if number == 1 else path.with_name(f"{path.name}_{number}")
        if not (place / RECORD).exists():
            break
        with locked(place, SECONDS_TO_STOP):  # a worker of a killed call may still be saving
            record = RunFolder(place).read_record()
        if not same_data(record.config, config):
            raise RlplugError(
                f"{place} was extended or edited, so it no longer fits the grid. Move it elsewhere."
            )
        if not changed_files(record.data):
            return place, record
    return place, None
