"""Curves of the `info` keys that the config names."""

from collections.abc import Sequence
from typing import Any

from rlplug.evaluation.evaluator import info_means
from rlplug.training.metric_logger import MetricLogger

_PREFIX = "info/"
MOST_CURVES = 50
"""Each word that a key takes has a curve, and a key may hold another word in every episode."""


class InfoCurves:
    """The means are an evaluation's: a key or a word that an episode does not give counts as 0 there."""

    def __init__(self, keys: Sequence[str], logger: MetricLogger, step: int) -> None:
        self._keys, self._logger = keys, logger
        self._stretches_done = step // logger.width
        self._names = [name for name in logger.names if name.startswith(_PREFIX)]

    def add_unfinished(self, step: int, info: dict[str, Any]) -> None:
        """For as long as no episode has ended, each stretch's last step stands for the end of an episode."""
        if step // self._logger.width > self._stretches_done:
            self._stretches_done = step // self._logger.width
            self.add(step, info, 0)

    def forget_unfinished(self) -> None:
        self._logger.forget(self._names)
        self._names = []

    def add(self, step: int, info: dict[str, Any], earlier: int) -> None:
        """`earlier` is how many were added within this stretch before."""
        means = info_means([info], self._keys)
        values = {_PREFIX + name: value for name, value in means.items() if value is not None}
        for name in values:
            if name not in self._names and ("=" not in name or len(self._names) < MOST_CURVES):
                self._names.append(name)
                self._logger.add_totals(step, [name], [0.0], earlier)
        if self._names:
            self._logger.add_totals(step, self._names, [values.get(name, 0.0) for name in self._names], 1)
