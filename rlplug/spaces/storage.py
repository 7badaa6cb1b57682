"""This module stores spaces as arrays and JSON values, so that a run opens without its environment."""

from typing import Any

from gymnasium import Space, spaces


def space_state(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": space.n}
    if isinstance(space, spaces.Box):
        return {"type": "Box", "low": space.low, "high": space.high}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_state(part) for part in space.spaces]}
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "keys": list(space.spaces), "parts": [*map(space_state, space.values())]}
    if isinstance(space, spaces.Sequence):
        return {"type": "Sequence", "item": space_state(space.feature_space), "stack": space.stack}
    return {"type": "Other"}


def space_from_state(state: dict[str, Any]) -> Space[Any]:
    match state["type"]:
        case "Discrete":
            return spaces.Discrete(state["n"], start=state["start"], dtype=state["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(state["nvec"], state["nvec"].dtype, start=state["start"])
        case "MultiBinary":
            return spaces.MultiBinary(state["n"])
        case "Box":
            return spaces.Box(state["low"], state["high"], dtype=state["low"].dtype)
        case "Tuple":
            return spaces.Tuple([space_from_state(part) for part in state["parts"]])
        case "Dict":
            return spaces.Dict(list(zip(state["keys"], map(space_from_state, state["parts"]))))
        case "Sequence":
            return spaces.Sequence(space_from_state(state["item"]), stack=state["stack"])
    return Space()
