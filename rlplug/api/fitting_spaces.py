"""Which kinds of space an agent fits, found by asking its `unfit`."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.registry.catalog import lookup


def sample_spaces() -> dict[str, spaces.Space[Any]]:
    return {
        "Discrete": spaces.Discrete(3, start=-1),
        "MultiDiscrete": spaces.MultiDiscrete([2, 3]),
        "MultiBinary": spaces.MultiBinary(2),
        "Box": spaces.Box(-1, 1, (2,)),
        "image": spaces.Box(0, 255, (48, 48, 3), np.uint8),
        "Tuple": spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
        "Dict": spaces.Dict({"b": spaces.Discrete(2), "a": spaces.Dict({"c": spaces.MultiBinary(1)})}),
    }


def fitting_spaces(agent: type[Agent]) -> dict[str, list[str]]:
    config, samples = agent.Config.model_construct(), sample_spaces()
    action_kinds = [kind for kind in samples if kind != "image"]
    pairs = [
        (seen, done)
        for seen in samples
        for done in action_kinds
        if not agent.unfit(Task(samples[seen], samples[done], value_bound=0.0, lookup=lookup), config)
    ]
    return {
        "observations": [kind for kind in samples if any(seen == kind for seen, _ in pairs)],
        "actions": [kind for kind in action_kinds if any(done == kind for _, done in pairs)],
    }
