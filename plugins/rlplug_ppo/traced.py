"""The distribution's likeliest action in NumPy, which an export can follow."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy import ndarray


def likeliest_action(actions: Any, outputs: ndarray, mask: ndarray | None) -> Any:
    """The best legal level of each entry, and the means. `outputs` is one row of the actor's."""
    is_listed = mask is not None and not actions.is_by_entry(mask)
    still_open: Any = mask  # of a listed mask, the actions that have the levels chosen so far
    levels = []
    for start, end in pairwise(actions.offsets):
        logits = outputs[start:end]
        if is_listed:
            still_open = still_open.reshape(end - start, -1)
            levels.append(np.where(still_open.any(axis=1), logits, -np.inf).argmax())
            still_open = still_open[levels[-1]]
        else:
            levels.append((logits if mask is None else np.where(mask[start:end], logits, -np.inf)).argmax())
    return actions.compose(levels, outputs[actions.offsets[-1] :])
