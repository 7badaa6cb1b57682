"""A copy of an environment that steps in a process of its own."""

import traceback
from collections.abc import Callable
from typing import Any

from gymnasium import Env

from rlplug.errors import RlplugError


class RemoteEnv(Env[Any, Any]):
    """`announce` starts a step and `step` collects it, so that several copies work at the same time."""

    _taps_rewards = True

    def __init__(self, build: Callable[[], Env[Any, Any]], like: Env[Any, Any]) -> None:
        from loky.backend import get_context  # unlike spawn, it does not run the user's script again

        self.observation_space, self.action_space = like.observation_space, like.action_space
        self.paid: float | None = 0.0
        self._mask: Any = None
        self._announced = False
        context = get_context("loky")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(build, far_end), daemon=True)
        self._process.start()
        far_end.close()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._pipe.send(("reset", {"seed": seed, "options": options}))
        return self._reply()

    def announce(self, action: Any) -> None:
        self._pipe.send(("step", action))
        self._announced = True

    def step(self, action: Any) -> Any:
        if not self._announced:
            self.announce(action)
        self._announced = False
        return self._reply()

    def action_masks(self) -> Any:
        return self._mask

    def _reply(self) -> Any:
        try:
            reply = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise RlplugError("The process of one copy of the environment died.") from None
        if isinstance(reply, str):
            raise RuntimeError(f"A copy of the environment raised in its process:\n{reply}")
        result, self.paid, self._mask = reply
        return result

    def close(self) -> None:
        self._pipe.close()
        self._process.join(5)
        self._process.terminate()


def _serve(build: Callable[[], Env[Any, Any]], pipe: Any) -> None:
    import signal

    from rlplug.contracts.seeding import own_global_generators
    from rlplug.envs.rewards import RewardTap, reward_tap

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    try:
        env = build()
        env = env if reward_tap(env) else RewardTap(env)
        tap = reward_tap(env)
        masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else lambda: None
        command, argument = pipe.recv()
        with own_global_generators(argument["seed"] or 0):
            while True:
                result = env.reset(**argument) if command == "reset" else env.step(argument)
                pipe.send((result, tap.paid, masks()))
                tap.paid = 0.0
                command, argument = pipe.recv()
    except (EOFError, ConnectionError):
        env.close()
    except Exception:
        pipe.send(traceback.format_exc())
