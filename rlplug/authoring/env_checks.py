"""Checks an environment for common bugs."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import check_env

from rlplug.authoring.findings import CheckFailed, CheckResult, Skip, run_check
from rlplug.authoring.sameness import same
from rlplug.config.run import Component, ProblemConfig
from rlplug.diagnostics.finding import IGNORED_ACTIONS
from rlplug.diagnostics.random_play import RandomPlay
from rlplug.envs.counter import StepCounter
from rlplug.envs.probe import SecondEnv, random_rollout
from rlplug.envs.problem import Problem
from rlplug.envs.snapshot import digest_of, seed_generator
from rlplug.envs.vector_monitor import VectorMonitor
from rlplug.mdp.outcomes import END
from rlplug.seeding import own_global_generators
from rlplug.spaces.batches import Batcher
from rlplug.spaces.leaves import leaves
from rlplug.spaces.masks import KEY

_STEPS, _MODEL_STEPS = 500, 20_000
_ROWS = 4  # of a vector environment whose size is not fixed
_PLAY_STEPS, _PLAY_EPISODES, _PLAY_SECONDS = 5_000, 2_000, 10.0  # a sound environment is done in a few steps


class EnvChecks:
    """These checks each run on fresh instances of an environment."""

    def __init__(self, env: Component, config: ProblemConfig) -> None:
        self._problem = Problem(env, config)

    def findings(self) -> list[CheckResult]:
        checks = {
            "Gymnasium's checker": self._gymnasium,
            "valid steps and masks": lambda: list(self._rollout(_STEPS)),
            "seeding": self._repeats,
            "instances are alike and independent": self._independent,
            "fresh arrays": self._fresh_arrays,
            "observations change": self._observations_change,
            "actions matter": self._actions_matter,
            "model matches step": self._model,
        }
        if self._problem.num_envs:
            checks["autoreset mode"] = self._autoreset
        return [run_check(name, check) for name, check in checks.items()]

    def _rollout(self, steps: int) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Take random legal actions, and yield each observation, its mask, the action and the step's result."""
        with closing(self._problem.factory.open()) as env:
            yield from islice(random_rollout(env, self._problem.task(0), seed=1), steps)

    def _gymnasium(self) -> None:
        if self._problem.masked:
            raise Skip("it takes random actions, which the masks may rule out")
        with warnings.catch_warnings(), closing(self._problem.factory.open()) as env:
            warnings.simplefilter("ignore")
            try:
                check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
            except AssertionError as error:
                if self._problem.factory.carries_state and "deterministic" in str(error).lower():
                    raise Skip(
                        "it wants every episode to begin alike, and this environment moves on"
                    ) from None
                raise

    def _repeats(self) -> None:
        """Step the bare environment as other tools do, since rlplug's monitor seeds every generator."""
        rollouts: list[Any] = []
        for _ in range(2):
            with closing(self._problem.factory.open()) as env:
                for generator in env.as_built.generators():
                    seed_generator(generator, len(rollouts))
                rollouts.append([*islice(random_rollout(env.env, self._problem.task(0), seed=1), _STEPS)])
        if not same(*rollouts):
            raise CheckFailed(
                "the same seed and actions gave other episodes. Call super().reset(seed=seed), and draw from "
                "self.np_random. rlplug seeds the environment's other generators too, but other tools do not."
            )

    def _independent(self) -> None:
        factory = self._problem.factory
        if self._problem.builder.given:
            raise Skip("it is one instance")
        if factory.second_env is SecondEnv.ANOTHER_PROBLEM:
            raise CheckFailed(
                "two instances are different problems. Let the constructor draw from self.np_random."
            )
        try:
            shares_state = factory.second_env is SecondEnv.UNREPEATABLE or factory.envs_interfere
        except OSError:
            raise Skip("only one instance can exist at a time") from None
        if shares_state:
            raise CheckFailed(
                "one instance behaves differently after or beside another. Probably they share state in a "
                "module, a class or a simulator. rlplug then gives further instances a process each, but other "
                "tools do not."
            )

    def _fresh_arrays(self) -> None:
        _, _, action, _ = list(self._rollout(1)).pop()
        with closing(self._problem.factory.open()) as env:
            obs, info = env.reset(seed=1)
            next_obs, *_, next_info = env.step(action)
        pairs = {
            leaf.name("obs"): (leaf.of(obs), leaf.of(next_obs)) for leaf in leaves(env.observation_space)
        }
        pairs[f"info[{KEY!r}]"] = info.get(KEY), next_info.get(KEY)
        for name, (before, after) in pairs.items():
            if (
                isinstance(before, np.ndarray)
                and isinstance(after, np.ndarray)
                and np.shares_memory(before, after)
            ):
                raise CheckFailed(
                    f"reset and step return one array as {name}. rlplug copies it, but other tools do not."
                )

    def _autoreset(self) -> None:
        """Step several rows, and see that a step which only resets one is independent of its action."""
        first, again, other = (self._vector_rollout(seed) for seed in (0, 0, 1))
        if not same(first, again):
            raise Skip("the same seed and actions gave other episodes")
        if not same(first, other):
            raise CheckFailed(
                "it declares NEXT_STEP, but the action after the end of an episode matters. If it resets within the "
                'step that ends one, declare SAME_STEP and put the final observation in info["final_obs"].'
            )

    def _vector_rollout(self, seed_of_resets: int) -> list[Any]:
        problem, task = self._problem, self._problem.task(0)
        seen: list[int | None] = []
        draw, draw_idle = (task.actions.sampler(np.random.default_rng(seed)) for seed in (2, seed_of_resets))
        actions = Batcher(task.action_space)
        with closing(problem.factory.open_vector(_ROWS)) as env, own_global_generators(0):
            monitor = VectorMonitor(env, task, StepCounter())
            monitor.reset(1)
            while len(seen) < _STEPS:
                monitor.stepper.any_actions = actions.stack([draw_idle(None) for _ in range(monitor.n)])
                rows = monitor.pending(monitor.n)[2]
                batch = monitor.step(actions.stack([draw(None) for _ in rows]))
                seen.append(digest_of([batch.obs, batch.next_obs, batch.reward]))
        return seen

    def _random_play(self) -> RandomPlay:
        return RandomPlay(
            problem=self._problem, steps=_PLAY_STEPS, episodes=_PLAY_EPISODES, seconds=_PLAY_SECONDS
        )

    def _observations_change(self) -> None:
        watch = self._random_play().check_observations()
        if found := watch.finding():
            raise CheckFailed(_as_clause(found))
        if watch.is_undecided and not watch.seen.starts_differ:
            raise Skip(f"it did not change in {watch.seen.steps} steps, which are too few to tell")

    def _actions_matter(self) -> None:
        matter = self._random_play().actions_matter()
        if matter is None:
            raise Skip("they made no difference, but too few steps or episodes could be compared to tell")
        if not matter:
            raise CheckFailed(_as_clause(IGNORED_ACTIONS))

    def _model(self) -> None:
        model, task = self._problem.model, self._problem.task(0)
        if model is None:
            raise Skip("it has no exact model")
        states = model.keyed(task.key)
        if len(states) < model.n_states:
            raise Skip("its observations do not tell its states apart")
        seen: dict[int, Counter[Any]] = defaultdict(Counter)
        for obs, mask, action, (next_obs, reward, terminated, _) in self._rollout(_MODEL_STEPS):
            if (state := states.get(task.key(obs))) is None:
                raise CheckFailed(f"the observation {obs!r} is no state of the model.")
            if model.mask is not None and not same(mask, model.mask[state]):
                raise CheckFailed(
                    f"in state {model.states[state]!r} the mask is {mask}, "
                    f"but the model's is {model.mask[state]}."
                )
            after = END if terminated else states.get(task.key(next_obs))
            seen[state * model.n_actions + task.actions.index(action)][after, round(reward, 6)] += 1
        for pair, counts in seen.items():
            probabilities: dict[Any, float] = defaultdict(float)
            for outcome in range(model.offsets[pair], model.offsets[pair + 1]):
                result = int(model.next_state[outcome]), round(float(model.reward[outcome]), 6)
                probabilities[result] += model.probability[outcome]
            total = counts.total()
            # By Hoeffding's bound, a true model strays this far once in 10**8 tries.
            tolerance = math.sqrt(math.log(2e8) / (2 * total))
            for result in probabilities.keys() | counts.keys():
                strays = abs(counts[result] / total - probabilities[result]) > tolerance
                if strays or (counts[result] and not probabilities[result]):
                    state, action = divmod(pair, model.n_actions)
                    raise CheckFailed(
                        f"action {action} in state {model.states[state]!r} gave one result, "
                        f"with reward {result[1]:g}, in {counts[result]} of {total} steps, "
                        f"but the model gives it probability {probabilities[result]:.3g}."
                    )


def _as_clause(found: object) -> str:
    """Return a finding in lower case, to follow the check's name and a colon."""
    return str(found)[0].lower() + str(found)[1:]
