"""Shows one episode, with each step's Q-values."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from os import PathLike
from typing import Any

import gymnasium

from rlplug.api.building import problem_for
from rlplug.api.offers import Sources, use_plugins
from rlplug.config.reader import user_path
from rlplug.contracts.agent import Agent
from rlplug.envs.counter import StepCounter
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.evaluation.episodes import TEST, EpisodeRunner, Timestep
from rlplug.evaluation.evaluator import Asked
from rlplug.seeding import own_global_generators
from rlplug.spaces.masks import legal_swap
from rlplug.views import frames
from rlplug.views.naming import action_names, as_run
from rlplug.views.text import shown
from rlplug.views.video import Video

MAX_STEPS = 1_000


def play(
    run: Any,
    env: Any = None,
    *,
    gif: str | PathLike[str] | None = None,
    window: bool = False,
    seed: int = 0,
    max_steps: int = MAX_STEPS,
    plugins: Sources = (),
) -> float:
    """Play one episode in the terminal, a window or a video, and give its return.

    `run` is a run or its folder. With `env` it may also be an agent. `gif` is a .gif or an .mp4 file.
    """
    use_plugins(plugins)
    asked = Asked.parse({"seed": seed, "max_steps": max_steps}, "play")
    video = Video(user_path(gif, "gif")) if gif else None
    opened = None if isinstance(run, Agent) else as_run(run)
    if env is None and opened is None:
        raise RlplugError("To play an agent, name an environment too.")
    agent = opened.agent if opened else run

    own_run = opened if env is None else None

    def problem_with(**options: Any) -> Problem:
        return own_run.problem(scored=True, **options) if own_run else problem_for(agent, env, options)

    problem, wanted = problem_with(), "rgb_array" if gif or window else "ansi"
    given = problem.builder.given
    renders = given.env.render_mode == wanted if given else wanted in problem.metadata.get("render_modes", ())
    if wanted == "rgb_array" and not renders:
        raise RlplugError(f"{problem.name} draws no pictures: that needs the render mode rgb_array.")
    problem = problem_with(render_mode=wanted) if renders and not given else problem
    with closing(problem.factory.open()) as instance, own_global_generators(asked.seed):
        few = not agent.task.actions.why_not_enumerable() and agent.task.n_actions <= frames.MAX_ACTIONS
        names = action_names(agent.task, problem.model) if few else []
        timesteps = EpisodeRunner(
            agent, problem, instance, asked.seed, TEST, StepCounter(), sample=False
        ).episode(0)
        steps = _steps(
            agent,
            _truncated(timesteps, asked.max_steps),
            instance.render if renders else None,
            names,
            problem.name,
        )
        frame_seconds = 1 / problem.metadata.get("render_fps", 4)
        if wanted == "ansi":
            return _in_terminal(steps, frame_seconds)
        return _in_pictures(steps, len(names), frame_seconds, video, window)


def _truncated(timesteps: Iterator[Timestep], max_steps: int | None) -> Iterator[Timestep]:
    for number, timestep in enumerate(timesteps):
        if number == max_steps:
            yield timestep._replace(action=None)
            return
        yield timestep


Step = tuple[Any, list[str], dict[str, float | None], str | None, Timestep]


def _steps(
    agent: Any, timesteps: Iterator[Timestep], render: Any, names: list[str], env_name: str
) -> Iterator[Step]:
    for number, timestep in enumerate(timesteps):
        try:
            scene = render() if render else f"{timestep.obs}\n"
        except gymnasium.error.DependencyNotInstalled:
            raise RlplugError(f"Drawing {env_name} needs pygame: pip install pygame-ce") from None
        title = [
            f"step {number}, return {shown(timestep.episode_return)}",
            "cut off" if timestep.info is None else "the end",
        ]
        q: dict[str, float | None] = {}
        chosen = None
        if timestep.action is not None:
            actions = agent.task.actions
            swap = None if timestep.mask is None else legal_swap(actions, timestep.action, timestep.mask)
            played = timestep.action if swap is None else swap
            chosen = names[actions.index(played)] if names else shown(played)
            title[1] = f"action: {chosen}"
            for index, value in enumerate(
                agent.q_values(timestep.seen) if names and hasattr(agent, "q_values") else ()
            ):
                q[names[index]] = float(value) if timestep.mask is None or timestep.mask[index] else None
        yield scene, title, q, chosen, timestep


def _in_terminal(steps: Iterator[Step], frame_seconds: float) -> float:
    for scene, title, q, _, timestep in steps:  # noqa: B007  the last timestep gives the return
        values = "  ".join(f"{name} {shown(value)}" for name, value in q.items() if value is not None)
        lines = [title[0], str(scene).rstrip(), *([f"Q: {values}"] if q else []), title[1]]
        print("\n".join(lines), end="\n\n", flush=True)
        if sys.stdout.isatty():
            time.sleep(frame_seconds)
    return timestep.episode_return


def _in_pictures(
    steps: Iterator[Step], lines: int, frame_seconds: float, video: Video | None, window: bool
) -> float:
    with closing(frames.Window()) if window else nullcontext() as screen:
        for scene, title, q, chosen, timestep in steps:  # noqa: B007
            frame = frames.with_panel(scene, title, q, chosen, lines)
            if video:
                video.add(frame)
            if screen:
                if not screen.show(frame):
                    break
                time.sleep(frame_seconds)
    if video:
        video.save(frame_seconds)
    return timestep.episode_return
