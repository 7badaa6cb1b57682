"""Remembers each state's mask, so that a trained agent can act without being given one."""

from typing import Any

import numpy as np

from rlplug.spaces.observations import Key, keys_from_array, keys_to_array

MAX_STATES, MAX_BYTES = 500_000, 2**27


class KnownMasks:
    """Each observation's mask, for as long as no observation has had two."""

    def __init__(self) -> None:
        self._masks: dict[Key, bytes] = {}
        self._reliable = True

    def add(self, key: Key, mask: np.ndarray) -> None:
        if self._reliable and len(self._masks) < MAX_STATES and len(self._masks) * len(mask) < MAX_BYTES:
            flags = mask.tobytes()
            known = self._masks.setdefault(key, flags)
            # Another length is another form of mask. Other flags show that the observation does not decide it.
            if known != flags and len(known) == len(flags):
                self._masks, self._reliable = {}, False

    def get(self, key: Key) -> np.ndarray | None:
        return np.frombuffer(self._masks[key], np.bool_) if key in self._masks else None

    def state_dict(self) -> dict[str, Any]:
        masks = np.frombuffer(b"".join(self._masks.values()), np.bool_)
        state = {"reliable": self._reliable, "keys": keys_to_array(self._masks), "masks": masks}
        lengths = [len(flags) for flags in self._masks.values()]
        return state | {"lengths": np.array(lengths)} if len(set(lengths)) > 1 else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        keys = keys_from_array(state["keys"])
        if "lengths" in state:
            masks = np.split(state["masks"], np.cumsum(state["lengths"])[:-1])
        else:
            masks = state["masks"].reshape(len(keys), -1) if keys else []
        self._masks = {key: mask.tobytes() for key, mask in zip(keys, masks)}
        self._reliable = state["reliable"]
