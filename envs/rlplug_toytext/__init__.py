"""This plugin gives exact models of Gymnasium's toy-text environments."""

from typing import Any

from rlplug import hookimpl


def _is_toy_text(env: Any) -> bool:
    # A subclass is in another module, and may behave otherwise than its table says.
    return type(env).__module__.startswith("gymnasium.envs.toy_text.")


@hookimpl
def rlplug_model(env: Any, max_states: int) -> Any:
    if not _is_toy_text(env):
        return None
    from rlplug_toytext.models import toy_text_model

    return toy_text_model(env, max_states)


@hookimpl
def rlplug_pinned_options(env: Any) -> dict[str, Any] | None:
    options = env.spec.kwargs if _is_toy_text(env) and env.spec else {}
    if options.get("map_name", "") is None and options.get("desc") is None:
        return {"desc": [row.tobytes().decode() for row in env.desc]}
    return None
