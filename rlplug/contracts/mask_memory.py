"""Remembers each state's mask, so that a trained agent can act without being given one."""

from typing import Any

import numpy as np

from rlplug.spaces.observations import Key, keys_from_array, keys_to_array

MAX_STATES = 500_000


class MaskMemory:
    def __init__(self) -> None:
        self._masks: dict[Key, bytes] = {}
        self._reliable = True

    def add(self, key: Key, mask: np.ndarray) -> None:
        if self._reliable and len(self._masks) < MAX_STATES:
            flags = mask.tobytes()
            if self._masks.setdefault(key, flags) != flags:  # so the observation does not decide the mask
                self._masks, self._reliable = {}, False

    def get(self, key: Key) -> np.ndarray | None:
        return np.frombuffer(self._masks[key], np.bool_) if key in self._masks else None

    def state_dict(self) -> dict[str, Any]:
        masks = np.frombuffer(b"".join(self._masks.values()), np.bool_)
        return {"reliable": self._reliable, "keys": keys_to_array(self._masks), "masks": masks}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        keys = keys_from_array(state["keys"])
        masks = state["masks"].reshape(len(keys), -1) if keys else []
        self._masks, self._reliable = (
            {key: mask.tobytes() for key, mask in zip(keys, masks)},
            state["reliable"],
        )
