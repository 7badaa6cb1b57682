"""Runs an environment in a process of its own."""

import gc
import multiprocessing
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gymnasium import Env

from rlplug.envs.managed import ManagedEnv
from rlplug.envs.normalization import Statistics
from rlplug.envs.rewards import lives_wrapper, reward_tap
from rlplug.errors import RlplugError, redacted
from rlplug.processes import STOP_SIGNALS, when_parent_dies
from rlplug.runs.checkpoint import EnvState
from rlplug.seeding import dedicated_process, seed_global_generators
from rlplug.spaces.guards import BadValue

_SECONDS_TO_CLOSE = 2.0


class _Reply(NamedTuple):
    """A call's result, with what a monitor would read from the wrappers beside it."""

    result: Any
    paid: float | None
    mask: Any
    game_over: bool


class Worker:
    """A process that makes its imports, which takes a while, and then waits to be given an environment."""

    def __init__(self) -> None:
        from loky.backend import get_context  # unlike spawn, it does not run the user's script again

        context, parent = get_context("loky"), multiprocessing.current_process()
        self.pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, os.getpid()), daemon=True)
        # A daemon, such as Dask's worker, is refused children lest it orphan them. Ours end with their parent.
        is_daemon, parent.daemon = parent.daemon, False
        try:
            self._process.start()
        finally:
            parent.daemon = is_daemon
        far_end.close()

    def close(self, seconds: float = 0.0) -> None:
        """Hang up, and kill the process unless it ends within these seconds."""
        self.pipe.close()
        self._process.join(seconds)
        if self._process.is_alive():
            os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            self._process.join()


class SubprocessEnv(Env[Any, Any]):
    """It has the methods of `ManagedEnv`. `announce` starts a step and `step` collects it, so several work at once."""

    _taps_rewards = True

    def __init__(self, worker: Worker, build: Callable[[], ManagedEnv], like: Any, has_lives: bool) -> None:
        import cloudpickle

        self.observation_space, self.action_space = like.observation_space, like.action_space
        self.paid: float | None = None
        if has_lives:
            self.was_real_done = True
        self.release: Callable[[], None] = lambda: None
        self._mask: Any = None
        self._awaited: str | None = None
        self._worker, self._pipe = worker, worker.pipe
        self._build: bytes | None = cloudpickle.dumps(build)
        """This goes with the first call, since a large message would wait until the process has started."""

    def announce(self, action: Any) -> None:
        self._send("step", action)

    def announce_reset(self, seed: int | None) -> None:
        self._send("reset", seed=seed)

    def step(self, action: Any) -> Any:
        return self._call("step", action)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._call("reset", seed=seed, options=options)

    def action_masks(self) -> Any:
        return self._mask

    def render(self) -> Any:
        return self._call("render")

    def set_scenario(self, number: int) -> None:
        self._call("set_scenario", number)

    def freeze(self, statistics: Statistics) -> None:
        self._call("freeze", statistics)

    def mark_start(self) -> None:
        self._call("mark_start")

    def save_state(self, failed: bool, left_out: Sequence[str]) -> EnvState | None:
        """Return the environment's state, or None while it is busy or if its process has died."""
        with suppress(RlplugError):
            return None if self._awaited else self._call("save_state", failed, left_out)
        return None

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._call("apply", function, *arguments)

    def _send(self, method: str, *arguments: Any, **options: Any) -> None:
        self._awaited = method
        with suppress(OSError):  # a dead process is named when its reply is missed
            if self._build:
                build, self._build = self._build, None
                self._pipe.send_bytes(build)
            self._pipe.send((method, arguments, options, vars(self).get("was_real_done")))

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        if self._awaited != method:
            self._send(method, *arguments, **options)
        try:
            reply = self._pipe.recv()
        except EOFError, ConnectionError:
            raise RlplugError("The process of one parallel environment died.") from None
        self._awaited = None
        if isinstance(reply, Exception):
            raise reply
        if method in ("step", "reset"):
            self._mask = reply.mask
            self.paid = None if reply.paid is None else reply.paid + (self.paid or 0.0)
            if "was_real_done" in vars(self):
                self.was_real_done = reply.game_over
        return reply.result

    def hang_up(self) -> None:
        """Tell the process to end, so that several can do so at once."""
        self._pipe.close()

    def close(self) -> None:
        self._worker.close(0 if self._awaited else _SECONDS_TO_CLOSE)
        self.release()


def _serve(pipe: Any, parent: int) -> None:
    # A terminal or a scheduler signals the whole group. The parent saves first, and then hangs up.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, this does not pass to a simulator's process
    multiprocessing.current_process().daemon = False  # so that the environment may have processes of its own
    when_parent_dies(parent, lambda: time.sleep(_SECONDS_TO_CLOSE))
    gc.freeze()  # which spares each collection, and the exit, all that the imports made
    env: Any = None
    with suppress(EOFError, ConnectionError), dedicated_process():
        build = pipe.recv_bytes()
        while True:
            method, arguments, options, game_over = pipe.recv()
            try:
                if env is None:
                    env = pickle.loads(build)()
                    tap, lives = reward_tap(env), lives_wrapper(env)
                    masks = (
                        env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
                    )
                if options.get("seed") is not None:
                    seed_global_generators(options["seed"])
                if lives:
                    lives.was_real_done = game_over or options.get("seed") is not None
                result = getattr(env, method)(*arguments, **options)
                mask = masks() if masks and method in ("step", "reset") else None
                reply: Any = _Reply(result, tap and tap.paid, mask, bool(lives and lives.was_real_done))
                if tap and tap.paid:
                    tap.paid = 0.0
            except BaseException as error:
                reply = _portable(error)
            pipe.send(reply)
    if env is not None:
        env.close()


def _portable(error: BaseException) -> Exception:
    """Return an error that any process can read, which a user's own class of error may not be."""
    if isinstance(error, RlplugError | BadValue):
        return RlplugError(str(error) if isinstance(error, RlplugError) else f"In a subprocess, {error}.")
    return RuntimeError(f"A parallel environment raised in its process:\n{redacted(traceback.format_exc())}")
