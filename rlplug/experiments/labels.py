"""Labels the rows of a comparison by the options that differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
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


def labels_by_options(names: Sequence[str], options: Sequence[Mapping[str, Any]]) -> list[str]:
    """Add to each name the options in which it differs from the others of that name."""
    words = [setting_words(own) for own in options]
    namesakes = Counter(names)
    uses = Counter((name, word) for name, own in zip(names, words) for word in own)
    return [
        " ".join([name, *(word for word in own if uses[name, word] < namesakes[name])])
        for name, own in zip(names, words)
    ]


def _enough_options(options: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out, from the last one back, each option without which the variants can still be told apart."""
    for key in reversed([*dict.fromkeys(key for own in options for key in own)]):
        fewer = [{name: value for name, value in own.items() if name != key} for own in options]
        if len({tuple(setting_words(own)) for own in fewer}) == len(options):
            options = fewer
    return options


def variant_labels(variants: Sequence[tuple[tuple[Any, ...], dict[str, Any], Any]]) -> list[str]:
    """Label stored runs by the options that differ if that is short and enough, and else by a number.

    Each variant has a group that starts with its name, its options, and whatever else sets it apart.
    """
    keys = [(group, json.dumps([options, hidden], sort_keys=True)) for group, options, hidden in variants]
    groups: dict[Any, dict[Any, dict[str, Any]]] = defaultdict(dict)
    for key, (group, options, _) in zip(keys, variants):
        groups[group].setdefault(key, options)
    found: dict[Any, str] = {}
    for (name, *_), distinct in groups.items():
        labels = labels_by_options([name] * len(distinct), [*distinct.values()])
        if max(map(len, labels)) > len(name) + _LONGEST_SUFFIX:  # one option may bring other defaults with it
            labels = labels_by_options([name] * len(distinct), _enough_options([*distinct.values()]))
        if len(set(labels)) < len(labels) or max(map(len, labels)) > len(name) + _LONGEST_SUFFIX:
            labels = [name, *(f"{name} ({number})" for number in range(2, len(labels) + 1))]
        found.update(zip(distinct, labels))
    return [found[key] for key in keys]
