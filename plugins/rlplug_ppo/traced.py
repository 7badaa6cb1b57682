"""The distribution's likeliest action in NumPy, which an export can follow."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy import ndarray


def likeliest_action(actions: Any, outputs: ndarray, mask: ndarray | None) -> Any:
    """Return the best legal category of each discrete dimension, and the means. `outputs` is one row of the actor's."""
    is_listed = mask is not None and not actions.is_by_entry(mask)
    still_open: Any = mask  # of a listed mask, the actions that have the categories chosen so far
    categories = []
    for start, end in pairwise(actions.offsets):
        logits = outputs[start:end]
        if is_listed:
            still_open = still_open.reshape(end - start, -1)
            categories.append(np.where(still_open.any(axis=1), logits, -np.inf).argmax())
            still_open = still_open[categories[-1]]
        else:
            categories.append(
                (logits if mask is None else np.where(mask[start:end], logits, -np.inf)).argmax()
            )
    return actions.compose(categories, outputs[actions.offsets[-1] :])
