"""What one look at a copy of an environment shows. The copy is reset, and never stepped."""

import hashlib
import sys
from typing import Any

import numpy as np

from rlplug.contracts.seeding import global_states, own_global_generators
from rlplug.envs.attributes import digest_of
from rlplug.envs.copy import Copy
from rlplug.envs.layers import Env, layers
from rlplug.envs.state import State, is_within


class Look:
    """A copy as it was built, and as a reset with seed 0 left it."""

    def __init__(self, env: Copy) -> None:
        self.as_built = env.as_built.digests()
        with own_global_generators(0):
            self.obs, self.info = env.reset(seed=0)
            self._state = State(env.env)
            self.draws = digest_of([self._state.generators(), global_states()])
            """Differs between two looks if one reset drew more random numbers than the other."""
        self.after_reset = self._state.digests()
        self._obs_digest = digest_of(self.obs)

    def is_like(self, other: "Look") -> bool:
        return (self.after_reset, self._obs_digest) == (other.after_reset, other._obs_digest)

    def renewed_by(self, again: "Look") -> list[str]:
        """The attributes that a second look at this copy found made anew and alike, so that they carry nothing."""
        carried = differing(self.after_reset, again.after_reset)
        rebound = again._state.rebound_since(self._state)
        return [name for name in rebound if not any(is_within(other, [name]) for other in carried)]


def differing(first: dict[str, int], second: dict[str, int]) -> list[str]:
    """The names under which two sets of digests disagree."""
    return sorted({name for name, _ in first.items() ^ second.items()})


def registration_fingerprint(env: Env) -> str | None:
    """A hash of the arguments and wrappers that an environment was built with, wherever they were given."""
    spec: Any = env.unwrapped.spec
    stack = [(type(layer).__name__, getattr(layer, "_saved_kwargs", None)) for layer in layers(env)]
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        text = repr([spec.kwargs if spec else None, stack])
    # An object that prints as its address cannot be told from another one.
    return None if " at 0x" in text else hashlib.sha256(text.encode()).hexdigest()[:16]
