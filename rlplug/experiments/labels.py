"""Words for the options that tell one row of a comparison from another."""

import json
from collections.abc import Mapping
from typing import Any

from rlplug.config.run import object_name


def setting_words(options: Mapping[str, Any]) -> list[str]:
    return [f"{key}={_text(value)}" for key, value in options.items()]


def _text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, default=object_name)
    except TypeError:  # a key that JSON has no form for
        return repr(value)
