"""This module reads a model from a toy-text environment's transition table."""

from typing import Any

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from rlplug import Model

_TAXI_PLACES = ("red", "green", "yellow", "blue", "aboard")


def toy_text_model(env: Any, max_states: int) -> Model | None:
    labels = _labels(env)
    if labels is None or {"step", "reset"} & vars(env).keys():
        return None
    starts = [(chance, state) for state, chance in enumerate(env.initial_state_distrib.tolist()) if chance]
    return Model.explore(
        starts,
        lambda state, action: env.P[state][action],
        int(env.action_space.n),
        states=range(env.observation_space.n),
        max_states=max_states,
        **labels,
    )


def _labels(env: Any) -> dict[str, Any] | None:
    if type(env) is FrozenLakeEnv:
        return _grid([bytes(row).decode() for row in np.asarray(env.desc)], ("left", "down", "right", "up"))
    if type(env) is CliffWalkingEnv:
        height, width = env.shape
        rows = ["F" * width] * (height - 1) + ["S" + "H" * (width - 2) + "G"]
        return _grid(rows, ("up", "right", "down", "left"))
    # A fickle passenger changes destination by hidden state, which the table leaves out.
    if type(env) is TaxiEnv and not env.fickle_passenger:

        def name(state: int) -> str:
            row, column, passenger, destination = env.decode(state)
            return f"taxi ({row}, {column}), {_TAXI_PLACES[passenger]} to {_TAXI_PLACES[destination]}"

        actions = ("south", "north", "east", "west", "pick up", "drop off")
        return {"mask_of": env.action_mask, "state_name": name, "action_names": actions}
    return None


def _grid(rows: list[str], actions: tuple[str, ...]) -> dict[str, Any]:
    return {
        "grid": rows,
        "action_names": actions,
        "state_name": lambda state: str(divmod(state, len(rows[0]))),
    }
