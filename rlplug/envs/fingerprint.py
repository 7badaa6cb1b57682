"""Tells whether an environment is still the one that a run was trained on, however a change may have got there."""

import zlib
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlplug.envs.probe import rollout
from rlplug.envs.problem import Problem
from rlplug.envs.snapshot import GENERATORS, SCALARS, TEXT, Snapshot, digest_of, is_a, is_within, name_of
from rlplug.runs.record import Fingerprint

_HASHED_BYTES = 256 * 2**20  # a larger mapped file is known by its size and time


class Changes(NamedTuple):
    """The ways in which an environment differs from its fingerprint."""

    changed: list[str]
    repeats: bool
    """False if it plays otherwise each time, so that its rollout says nothing."""
    is_another_problem: bool
    """False if nothing but single numbers differ, which may be a process id or a date."""


def fingerprint_of(problem: Problem) -> Fingerprint:
    """Take digests of a new environment's attributes and of a short seeded rollout.

    An environment that the user gave as an instance gets no rollout, since training has changed it.
    """
    with closing(problem.factory.open()) as env:
        # A model has a digest of its own, which covers all data.
        data, numbers = (
            ({}, {})
            if problem.model
            else _attribute_digests(env.as_built, problem.factory.varying_attributes)
        )
        played = [] if problem.builder.given else rollout(env, problem.task(0))
    played = [digest for digest in played if digest is not None]  # a fault may have been a passing one
    repeats = bool(played) and not problem.model and all(map(eq, played, problem.factory.rollout.digests))
    return Fingerprint(rollout=played, repeats=repeats, data=data, numbers=numbers)


def changes_since(
    old: Fingerprint, now: Fingerprint, problem: Problem, changed_by_training: Collection[str]
) -> Changes:
    """Compare two fingerprints, except in the attributes that training has changed."""

    def differing(before: dict[str, int], after: dict[str, int]) -> list[str]:
        names = (name for name, digest in before.items() if after.get(name, digest) != digest)
        return [name for name in names if not any(is_within(other, [name]) for other in changed_by_training)]

    def play_again() -> list[int | None]:
        with closing(problem.factory.open()) as env:
            return rollout(env, problem.task(0), steps)

    data, numbers = differing(old.data, now.data), differing(old.numbers, now.numbers)
    steps = len(old.rollout) if now.rollout else 0
    played = now.rollout[:steps] if len(now.rollout) >= steps else play_again()
    repeats = played == old.rollout[:steps] or play_again() == played
    plays_otherwise = ["its observations or rewards"] if repeats and played != old.rollout[:steps] else []
    is_other = data or plays_otherwise or (numbers and not steps)
    return Changes([*plays_otherwise, *data, *numbers], repeats, bool(is_other))


def _attribute_digests(
    snapshot: Snapshot, left_out: Collection[str]
) -> tuple[dict[str, int], dict[str, int]]:
    """Return digests of the attributes that hold data, and of single numbers. Text may be a secret."""
    data: dict[str, int] = defaultdict(int)
    numbers: dict[str, int] = {}
    for path, value in snapshot.leaves():
        holder = snapshot.at(path[:-1])
        if value is None or is_a(value, (*TEXT, *GENERATORS)) or name_of(path) in left_out:
            continue
        if (
            is_a(holder, set | frozenset) or (digest := _digest(value)) is None
        ):  # a set's order is the process's
            continue
        if is_a(value, SCALARS) and not is_a(holder, dict | list | tuple):
            numbers[name_of(path)] = digest
        else:
            data[name_of(path[:2])] = zlib.crc32(digest.to_bytes(4), data[name_of(path[:2])])
    return dict(data), numbers


def _digest(value: Any) -> int | None:
    """Return a digest that is the same in any process, or None for a value that is not data."""
    if is_a(value, np.memmap) and value.nbytes > _HASHED_BYTES and value.filename:
        return zlib.crc32(f"{value.shape} {Path(value.filename).stat().st_mtime_ns}".encode())
    if is_a(value, SCALARS):
        return zlib.crc32(repr(value).encode())
    if hasattr(type(value), "__array__"):
        try:
            array = np.asarray(value, order="C")
        except Exception:  # a tensor on a GPU, say
            return None
        return (
            digest_of(value) if array.dtype.hasobject else zlib.crc32(array.reshape(-1).view(np.uint8).data)
        )
    return digest_of(value) if is_a(value, list | tuple | dict) else None
