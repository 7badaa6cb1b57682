"""Reads episodes from Minari datasets, and writes them to new ones."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlplug.contracts.task import Spaces
from rlplug.errors import RlplugError, cause
from rlplug.spaces.leaves import assemble, leaves
from rlplug.spaces.masks import KEY

METADATA = "metadata.json"
MOST_STEPS = 200_000
"""A warm start reads no more steps than this."""
_ID = re.compile(r"([\w-]+/)*[\w-]+-v\d+")


@dataclass(frozen=True)
class Episode:
    """An episode as the environment showed it. There is one observation, and one mask, more than there are steps."""

    observations: list[Any]
    masks: list[Any] | None
    actions: list[Any]
    rewards: list[float]
    terminated: bool
    advice: list[Any] | None = None
    """What the policy chose, where other actions may have been played."""


def _minari() -> Any:
    try:
        import h5py  # noqa: F401
        import minari
    except ImportError:
        raise RlplugError("Datasets need Minari: pip install 'minari[hdf5]'") from None
    return minari


def data_folder(name: str) -> Path | None:
    """Find the data of a dataset's folder or of a local dataset's id, or give None."""
    folders = [Path(name).expanduser()]
    if not folders[0].exists() and _ID.fullmatch(name):
        folders.append(_minari().storage.get_dataset_path(name))
    found = (
        place for folder in folders for place in (folder / "data", folder) if (place / METADATA).is_file()
    )
    return next(found, None)


def is_dataset(given: Any) -> bool:
    return any(cls.__name__ == "MinariDataset" for cls in type(given).__mro__)


class Dataset:
    """A Minari dataset, given as the folder of its data or as Minari's own object."""

    def __init__(self, given: Any) -> None:
        self.folder = Path(given.storage.data_path) if is_dataset(given) else given
        minari = _minari()
        with self._naming_damage():
            if not is_dataset(given):
                metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(given)
                # Without them Minari would import and build the environment that the file names.
                if not {"observation_space", "action_space"} <= metadata.keys():
                    raise ValueError("it does not state its spaces")
                given = minari.MinariDataset(given)
        self._dataset = given
        self.spaces = Spaces(given.observation_space, given.action_space)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, LookupError, TypeError, AssertionError, ImportError) as error:
            raise RlplugError(f"The dataset in {self.folder} cannot be read: {cause(error)}") from None

    def episodes(self) -> Iterator[Episode]:
        with self._naming_damage():
            for stored in self._dataset.iterate_episodes():
                observations = _rows(self.spaces.observation_space, stored.observations)
                actions = _rows(self.spaces.action_space, stored.actions)
                if not len(observations) - 1 == len(actions) == len(stored.rewards):
                    raise ValueError(
                        f"episode {stored.id} has {len(observations)} observations, {len(actions)} actions and "
                        f"{len(stored.rewards)} rewards. There should be one observation more than of the others"
                    )
                masks = (stored.infos or {}).get(KEY)
                yield Episode(
                    observations,
                    [*masks] if isinstance(masks, np.ndarray) and len(masks) == len(observations) else None,
                    actions,
                    np.ravel(stored.rewards).tolist(),
                    terminated=bool(np.any(stored.terminations[-1:])),
                )


def _rows(space: Any, columns: Any) -> list[Any]:
    return [assemble(space, iter(row)) for row in zip(*(leaf.of(columns) for leaf in leaves(space)))]


def _columns(space: Any, rows: Sequence[Any]) -> Any:
    return assemble(space, (np.array([*map(leaf.of, rows)], leaf.space.dtype) for leaf in leaves(space)))


def _dataset_id(folder: Path) -> str:
    """Give a dataset's id: its path from Minari's root if it is below that, and else its folder's name."""
    minari, place = _minari(), folder.resolve()
    # Minari's own function for this creates the folder.
    root = Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets")).resolve()
    if not place.is_relative_to(root):
        name = re.sub(r"[^\w-]", "-", place.name)
        return name if _ID.fullmatch(name) else f"{name}-v0"
    dataset_id = place.relative_to(root).as_posix()
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
        is_valid = "data" not in dataset_id.split("/")  # Minari takes the folder around `data` for a dataset
    except ValueError, TypeError:
        is_valid = False
    if not is_valid:
        raise RlplugError(
            f"Minari could not list {folder}. Below {root}, a dataset's path is its id, such as log-v0 or "
            "shop/log-v0: it ends in a version, and a namespace has two letters or more and is not called data."
        )
    return dataset_id


def require_room(folder: Path) -> None:
    """Refuse, before any episode is played, what `write_dataset` would refuse."""
    _dataset_id(folder)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise RlplugError(f"{folder} is there already. Name a new folder for the dataset.")


def write_dataset(folder: Path, episodes: Sequence[Episode], spaces: Spaces, algorithm: str) -> None:
    """Write a new dataset, whole or not at all. Images are kept as they are, and not as JPEG."""
    require_room(folder)
    minari, dataset_id = _minari(), _dataset_id(folder)
    partial = None
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
        partial = partial.resolve()  # Minari loses its way on a relative path
        (whole := partial / "dataset").mkdir()
        storage = minari.dataset.minari_storage.MinariStorage.new(
            whole / "data", *spaces, jpeg_encoding=False
        )
        storage.update_metadata(
            {"dataset_id": dataset_id, "minari_version": minari.__version__, "algorithm_name": algorithm}
        )
        storage.update_episodes([_buffer(episode, spaces) for episode in episodes])
        if folder.exists():
            folder.rmdir()
        whole.rename(folder)
    except (OSError, NotImplementedError, TypeError) as error:
        raise RlplugError(f"Cannot write a dataset to {folder}: {cause(error)}") from None
    finally:
        if partial:
            shutil.rmtree(partial, ignore_errors=True)


def _buffer(episode: Episode, spaces: Spaces) -> Any:
    is_last = np.arange(1, len(episode.actions) + 1) == len(episode.actions)
    return _minari().data_collector.EpisodeBuffer(
        observations=_columns(spaces.observation_space, episode.observations),
        actions=_columns(spaces.action_space, episode.actions),
        rewards=np.array(episode.rewards),
        terminations=is_last & episode.terminated,
        truncations=is_last & (not episode.terminated),
        infos={KEY: np.array(episode.masks, np.int8)} if episode.masks else {},
    )
