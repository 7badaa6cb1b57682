"""Labels, which tell the rows of a comparison apart by the options that differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from rlplug.config.run import object_name
from rlplug.config.secrets import OptionPath, Secret, is_reference, map_values

_LONGEST_SUFFIX = 48


def setting_words(options: Mapping[str, Any]) -> list[str]:
    return [f"{key}={_text(value)}" for key, value in options.items()]


def _text(value: Any) -> str:
    value = map_values(_shown, value)
    try:
        return value if isinstance(value, str) else json.dumps(value, default=object_name)
    except TypeError:  # a key that JSON has no form for
        return repr(value)


def _shown(value: Any, path: OptionPath) -> Any:
    """Show a secret by the variable that gives it, if it has one."""
    if isinstance(value, Secret):
        return f"${value.variable}" if value.variable else repr(value)
    return f"${value['$env']}" if is_reference(value) else value


def differing_words(variants: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """Give the words for each variant's options, without those that all variants share."""
    words = [setting_words(options) for options in variants]
    counts = Counter(word for own in words for word in own)
    return [[word for word in own if counts[word] < len(variants)] for own in words]


class Variants:
    """Tells apart stored runs of one name: by the options that differ if that is short, else by a number."""

    def __init__(self) -> None:
        self._groups: dict[Any, dict[str, dict[str, Any]]] = defaultdict(dict)
        self._labels = cache(self._group_labels)

    def add(self, group: tuple[Any, ...], options: dict[str, Any], hidden: Any) -> tuple[Any, str]:
        """Add a run to `group`, which starts with the name. Returns what `label` takes once all are added."""
        self._groups[group].setdefault(text := json.dumps([options, hidden], sort_keys=True), options)
        return group, text

    def label(self, variant: tuple[Any, str]) -> str:
        return self._labels(variant[0])[variant[1]]

    def _group_labels(self, group: tuple[Any, ...]) -> dict[str, str]:
        name, variants = group[0], self._groups[group]
        labels = [" ".join([name, *words]) for words in differing_words([*variants.values()])]
        if len(set(labels)) < len(labels) or max(map(len, labels)) > len(name) + _LONGEST_SUFFIX:
            labels = [name, *(f"{name} ({number})" for number in range(2, len(labels) + 1))]
        return dict(zip(variants, labels))
