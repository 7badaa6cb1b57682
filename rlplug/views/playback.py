"""Shows one episode, with each step's Q-values."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from os import PathLike
from typing import Any, NamedTuple

import gymnasium

from rlplug.api.building import problem_for
from rlplug.api.plugins import Sources, use_plugins
from rlplug.config.reader import user_path
from rlplug.contracts.agent import Agent
from rlplug.envs.counter import StepCounter
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.evaluation.episodes import TEST, EpisodeRunner, Timestep
from rlplug.evaluation.evaluator import EvaluationOptions
from rlplug.seeding import own_global_generators
from rlplug.spaces.masks import legal_swap
from rlplug.views import frames
from rlplug.views.naming import action_names, as_run
from rlplug.views.text import shown
from rlplug.views.values import QValues, legal_only
from rlplug.views.video import Video


def play(
    run: Any,
    env: Any = None,
    *,
    gif: str | PathLike[str] | None = None,
    window: bool = False,
    seed: int = 0,
    max_steps: int = 1_000,
    plugins: Sources = (),
) -> float:
    """Play one episode in the terminal, a window or a video, and return the sum of its rewards.

    `run` is a run or its folder. With `env` it may also be an agent. `gif` is a .gif or an .mp4 file.
    """
    use_plugins(plugins)
    asked = EvaluationOptions.parse({"seed": seed, "max_steps": max_steps}, "play")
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
        few = few and problem.task(0).n_actions == agent.task.n_actions  # a set may have other rows here
        names = action_names(agent.task, problem.model) if few else []
        timesteps = EpisodeRunner(
            agent, problem, instance, asked.seed, TEST, StepCounter(), sample=False
        ).episode(0)
        steps = _steps(agent, timesteps, asked.max_steps, instance.render if renders else None, names)
        frame_seconds = 1 / problem.metadata.get("render_fps", 4)
        if wanted == "ansi":
            return _in_terminal(steps, frame_seconds)
        return _in_pictures(steps, len(names), frame_seconds, video, window)


class _Step(NamedTuple):
    """This is what is shown of one timestep. `q` is None for an illegal action."""

    scene: Any
    title: list[str]
    q: dict[str, float | None]
    chosen: str | None
    episode_return: float


def _steps(
    agent: Any, timesteps: Iterator[Timestep], max_steps: int | None, render: Any, names: list[str]
) -> Iterator[_Step]:
    for number, timestep in enumerate(timesteps):
        try:
            scene = render() if render else f"{timestep.obs}\n"
        except gymnasium.error.DependencyNotInstalled:
            raise RlplugError("Drawing this environment needs pygame: pip install pygame-ce") from None
        progress = f"step {number}, return {shown(timestep.episode_return)}"
        if timestep.action is None or number == max_steps:
            ending = "cut off" if timestep.info is None else "the end"
            yield _Step(scene, [progress, ending], {}, None, timestep.episode_return)
            return
        actions, mask = agent.task.actions, timestep.mask
        swap = None if mask is None else legal_swap(actions, timestep.action, mask)
        played = timestep.action if swap is None else swap
        chosen = names[actions.index(played)] if names else shown(played)
        q = {}
        if names and hasattr(agent, "q_values"):
            q = dict(zip(names, QValues(legal_only(agent.q_values(timestep.seen), mask)[None]).row(0)))
        yield _Step(scene, [progress, f"action: {chosen}"], q, chosen, timestep.episode_return)


def _in_terminal(steps: Iterator[_Step], frame_seconds: float) -> float:
    for step in steps:
        values = "  ".join(f"{name} {shown(value)}" for name, value in step.q.items() if value is not None)
        lines = [
            step.title[0],
            str(step.scene).rstrip(),
            *([f"Q: {values}"] if step.q else []),
            step.title[1],
        ]
        print("\n".join(lines), end="\n\n", flush=True)
        if sys.stdout.isatty():
            time.sleep(frame_seconds)
    return step.episode_return


def _in_pictures(
    steps: Iterator[_Step], lines: int, frame_seconds: float, video: Video | None, window: bool
) -> float:
    with closing(frames.Window()) if window else nullcontext() as screen:
        for step in steps:
            frame = frames.with_panel(step.scene, step.title, step.q, step.chosen, lines)
            if video:
                video.add(frame)
            if screen:
                if not screen.show(frame):
                    break
                time.sleep(frame_seconds)
    if video:
        video.save(frame_seconds)
    return step.episode_return
