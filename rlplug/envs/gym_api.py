"""Environments whose interface is not quite Gymnasium's."""

from typing import Any

from gymnasium import Env

from rlplug.errors import RlplugError

OLD_API = (
    "The environment follows the old Gym API. Gymnasium needs\n"
    "  reset(self, *, seed=None, options=None) -> (obs, info)\n"
    "  step(self, action) -> (obs, reward, terminated, truncated, info)"
)
_OLD_API_SIGNS = ("argument 'seed'", "argument 'options'", "(expected 5, got 4)")


def raise_if_old_api(error: Exception) -> None:
    # The failure may come from any wrapper on the way, so its text is all there is to go by.
    if any(sign in str(error) for sign in _OLD_API_SIGNS):
        raise RlplugError(OLD_API) from None


def checked_reset(env: Env[Any, Any], **arguments: Any) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        raise_if_old_api(error)
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise RlplugError(OLD_API)
    return result
