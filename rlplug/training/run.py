"""Defines `Run`, a trained agent together with the problem that it was trained on."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from rlplug.config.reader import listed_settings, read_setting, user_path
from rlplug.config.run import Component, RunConfig, merged_settings
from rlplug.contracts.agent import Agent
from rlplug.diagnostics.finding import Finding, findings_in
from rlplug.envs import normalization
from rlplug.envs.builder import EnvBuilder
from rlplug.envs.fingerprint import changes_since, fingerprint_of
from rlplug.envs.layers import Env
from rlplug.envs.problem import Problem
from rlplug.errors import RlplugError
from rlplug.evaluation.evaluator import EvaluationOptions, Evaluator
from rlplug.evaluation.result import Evaluation
from rlplug.plans.problems import code_of
from rlplug.plans.provenance import source_fingerprint
from rlplug.runs.folder import RunFolder
from rlplug.runs.record import Record
from rlplug.spaces.matching import check_playable
from rlplug.training.metrics import Row

_SCORING_KEYS = ("env", "test_env", "wrappers", "info", "constraints", "rank_by", "test_envs")
_EPISODES_WHERE_NONE_WERE_PLAYED = 100


@dataclass(frozen=True)
class Origin:
    """The means by which a run builds its problem again, and saves itself."""

    run_config: Callable[[], RunConfig]
    """This returns the config, and raises if a loaded run needs something that was not given."""
    model: str | None
    """This is the digest of the exact model that the run was trained on, if it had one."""
    record: Record | None
    """This is the content of the run's `run.json`, if it has a folder."""
    write: Callable[[RunFolder], None]


@dataclass(eq=False)
class Run:
    """An agent after training, with its config, scores and learning curve."""

    agent: Agent = field(repr=False)
    config: dict[str, Any] = field(repr=False)
    """The fully resolved config."""
    summary: dict[str, Any]
    metrics: list[Row] = field(repr=False)
    path: Path | None
    origin: Origin = field(repr=False)

    @property
    def steps(self) -> int:
        """Return the number of steps that were taken, which may be fewer than the budget."""
        return self.summary["steps"]

    @property
    def findings(self) -> list[Finding]:
        """Return the problems that the run's diagnostics found, each with its likely fix."""
        return findings_in(self.summary)

    def save(self, path: str | PathLike[str], *, replay: bool = True) -> None:
        """Write the whole run to a new folder, which becomes its `path`.

        Without `replay`, the folder is a small copy that acts and scores alike, but cannot be resumed.
        """
        folder = RunFolder(user_path(path, "The run's folder"), replay=replay)
        with folder.claimed():
            folder.require_free()
            self.origin.write(folder)
        if replay or self.path is None:
            self.path = folder.path

    def make_env(self, **options: Any) -> Env:
        """Build the environment that it was trained on, with its options, its wrappers and their statistics."""
        run_config = self.origin.run_config()
        env = EnvBuilder(run_config.env.under(Component(None, options)), run_config.wrappers).build()
        normalization.freeze(env, self.agent.task.wrapper_statistics)
        return env

    def problem(self, *, scored: bool = False, **build_options: Any) -> Problem:
        """Give the problem that it was trained on or, with `scored`, the one that its score is played on."""
        run_config = self.origin.run_config()
        env = run_config.scored_env if scored else run_config.env
        problem = Problem(env, run_config, **build_options)
        if (
            env is run_config.env
            and self.origin.model
            and problem.model_fingerprint not in (self.origin.model, None)
        ):
            raise RlplugError(
                f"{problem.name} is not the problem that this run was trained on: its code has changed, or it "
                "is drawn at random when it is built. To score the agent on it all the same, call "
                "rlplug.evaluate(run.agent, env)."
            )
        record, role = self.origin.record, "test_env" if scored and run_config.test_env else "env"
        if record and not build_options and (changed := _changes(record, problem, role)):
            warnings.warn(
                f"{problem.name} has changed since this run was trained: {', '.join(changed[:5])}.",
                stacklevel=3,
            )
        return problem

    def evaluate(
        self,
        episodes: int | None = None,
        seed: int | None = None,
        max_steps: int | None = None,
        *,
        sample: bool = False,
        test_env: Any = None,
        overrides: Iterable[str] = (),
        record: str | PathLike[str] | None = None,
    ) -> Evaluation:
        """Play the summary's episodes again, or as many as given, of another seed or on a variant.

        `test_env` is laid over the environment that the run is scored on, and so are `overrides` such as
        "env.size=9". With `sample`, the policy's actions are drawn instead of being the greedy ones.
        `record` is a new folder, in which the episodes are kept as a Minari dataset.
        """
        overrides = listed_settings(overrides)
        is_variant = overrides or test_env is not None
        run_config = self.variant(test_env, overrides) if is_variant else self.origin.run_config()
        problem = Problem(run_config.env, run_config) if is_variant else self.problem(scored=True)
        return self.score_on(
            problem, run_config, episodes, seed, max_steps=max_steps, sample=sample, record=record
        )

    def score_on(
        self,
        problem: Problem,
        run_config: RunConfig,
        episodes: int | None,
        seed: int | None = None,
        max_steps: int | None = None,
        **how: Any,
    ) -> Evaluation:
        """Evaluate the agent on `problem`. The episodes and the seed default to those of `run_config`."""
        if episodes is None:
            episodes = run_config.eval_episodes or _EPISODES_WHERE_NONE_WERE_PLAYED
        seed = run_config.seed if seed is None else seed
        asked = EvaluationOptions.parse(
            {"episodes": episodes, "seed": seed, "max_steps": max_steps}, "evaluate"
        )
        check_playable(self.agent.task, problem, problem.name)
        evaluator = Evaluator(
            self.agent, problem, asked.seed, max_steps=asked.max_steps, criteria=run_config.criteria, **how
        )
        return evaluator.score(asked.episodes)

    def variant(self, test_env: Any, overrides: list[str], **settings: Any) -> RunConfig:
        """Give the run's config, with the variant as its `env`."""
        for setting in overrides:
            if read_setting(setting)[0][0] not in _SCORING_KEYS:
                raise RlplugError(
                    f"Cannot apply {setting.partition('=')[0]!r}: scoring takes only {', '.join(_SCORING_KEYS)}."
                )
        own = self.origin.run_config()
        data = dict(own) | {"env": own.scored_env, "test_env": test_env} | settings
        run_config = RunConfig.parse(merged_settings(data, {}, overrides), "config")
        return run_config.model_copy(update={"env": run_config.scored_env, "test_env": None})


def _changes(record: Record, problem: Problem, role: str) -> list[str]:
    """List how `problem` differs from the environment that had this role in the run."""
    if role not in record.fingerprints:
        return []
    changed = changes_since(record.fingerprints[role], fingerprint_of(problem), problem, ()).changed
    marks = [
        (record.sources.get(name), source_fingerprint(code)) for name, code in code_of(problem, role).items()
    ]
    return changed + (["its code"] if any(old and new and old != new for old, new in marks) else [])


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run. `run` holds what was learned, and is saved if it has a path."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"stopped at step {run.steps:,}" + (f" and saved to {run.path}" if run.path else ""))
        self.run = run
