"""Shows one episode, with each step's Q-values."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium

from rlplug.api.offers import Sources, use_plugins
from rlplug.api.parts import problem_for, recipe_for
from rlplug.api.problem import Problem
from rlplug.contracts.agent import Agent
from rlplug.contracts.seeding import own_global_generators
from rlplug.envs.builder import EnvBuilder
from rlplug.errors import RlplugError
from rlplug.scoring.evaluation import Moment
from rlplug.views import frames
from rlplug.views.naming import action_names, as_run
from rlplug.views.text import shown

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
    """Play one episode in the terminal, a window or a GIF, and give its return.

    `run` is a run or its folder. With `env` it may also be an agent.
    """
    use_plugins(plugins)
    opened = None if isinstance(run, Agent) else as_run(run)
    if env is None and opened is None:
        raise RlplugError("To play an agent, name an environment too.")
    agent = opened.agent if opened else run

    own_run = opened if env is None else None
    recipe = own_run.recipe() if own_run else recipe_for(env)
    wanted = "rgb_array" if gif or window else "ansi"
    renders = _renders(recipe, wanted)
    if wanted == "rgb_array" and not renders:
        raise RlplugError(f"{recipe.name} draws no pictures: that needs the render mode rgb_array.")
    options = {"render_mode": wanted} if renders and recipe.instance is None else {}
    problem = own_run.problem(**options) if own_run else problem_for(agent, env, options)
    with problem, own_global_generators(seed):
        few = not agent.task.actions.why_not_enumerable() and agent.task.n_actions <= frames.MAX_ACTIONS
        names = action_names(agent.task, problem.model) if few else []
        steps = _steps(agent, problem, names, renders, seed, max_steps)
        pause = 1 / problem.env.metadata.get("render_fps", 4)
        if wanted == "ansi":
            return _in_terminal(steps, pause)
        return _in_pictures(steps, len(names), pause, gif, window)


def _renders(recipe: EnvBuilder, mode: str) -> bool:
    if recipe.instance is not None:
        return recipe.instance.render_mode == mode
    with closing(recipe.build()) as env:
        return mode in env.metadata.get("render_modes", ())


Step = tuple[Any, list[str], dict[str, float | None], str | None, Moment]


def _steps(
    agent: Any, problem: Problem, names: list[str], renders: bool, seed: int, max_steps: int
) -> Iterator[Step]:
    for number, moment in enumerate(problem.player(agent, problem.env, seed, max_steps).episode(0)):
        try:
            scene = problem.env.render() if renders else f"{moment.obs}\n"
        except gymnasium.error.DependencyNotInstalled:
            raise RlplugError(f"Drawing {problem.name} needs pygame: pip install pygame-ce") from None
        title = [
            f"step {number}, return {shown(moment.episode_return)}",
            "cut off" if moment.capped else "the end",
        ]
        q: dict[str, float | None] = {}
        chosen = None
        if moment.action is not None:
            chosen = names[agent.task.actions.index(moment.action)] if names else shown(moment.action)
            title[1] = f"action: {chosen}"
            for index, value in enumerate(
                agent.q_values(moment.obs) if names and hasattr(agent, "q_values") else ()
            ):
                q[names[index]] = float(value) if moment.mask is None or moment.mask[index] else None
        yield scene, title, q, chosen, moment


def _in_terminal(steps: Iterator[Step], pause: float) -> float:
    for scene, title, q, _, moment in steps:  # noqa: B007  the last moment gives the return
        values = "  ".join(f"{name} {shown(value)}" for name, value in q.items() if value is not None)
        lines = [title[0], str(scene).rstrip(), *[f"Q: {values}"] * bool(q), title[1]]
        print("\n".join(lines), end="\n\n", flush=True)
        if sys.stdout.isatty():
            time.sleep(pause)
    return moment.episode_return


def _in_pictures(steps: Iterator[Step], lines: int, pause: float, gif: Any, window: bool) -> float:
    kept = []
    with closing(frames.Window()) if window else nullcontext() as screen:
        for scene, title, q, chosen, moment in steps:  # noqa: B007
            frame = frames.with_panel(scene, title, q, chosen, lines)
            if gif:
                kept.append(frame.quantize(128))
            if screen:
                if not screen.show(frame):
                    break
                time.sleep(pause)
    if gif:
        frames.save_gif(kept, Path(gif), pause)
    return moment.episode_return
