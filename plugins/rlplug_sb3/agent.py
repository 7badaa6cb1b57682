"""The adapter that makes an agent of an SB3 algorithm."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from rlplug import Agent, RlplugError, Task, Training
from rlplug_sb3.options import (
    OWN_EXPLORATION,
    Normalize,
    check_policy_kwargs,
    config_for,
    constructor_arguments,
)
from rlplug_sb3.state import model_state, replay_state, restore_model, restore_replay
from rlplug_sb3.translation import Actions, ActionsFor, Observations, why_actions_do_not_fit
from rlplug_sb3.vector import RecordedVecEnv


class _Stop(Exception):
    pass


class _Sync(BaseCallback):
    """A rollout's start is where the model is consistent: `on_step` comes before a transition is stored."""

    def __init__(self, training: Training) -> None:
        super().__init__()
        self._training = training

    def _on_rollout_start(self) -> None:
        if not self._training.sync():
            raise _Stop

    def _on_step(self) -> bool:
        return True


class Sb3Agent(Agent):
    """Subclass it, and set `algorithm` to an SB3-compatible class. Its constructor gives the options."""

    step_sizes = ("learning_rate", "clip_range", "clip_range_vf")
    algorithm: ClassVar[Any]
    actions: ClassVar[Actions] = "any"
    """What the algorithm takes: any, finite, enumerated (Discrete only) or continuous."""
    takes_multi_spaces: ClassVar[bool] = True
    """False if it fails on MultiDiscrete observations or MultiBinary actions, which are then translated."""

    def __init_subclass__(cls) -> None:
        if "algorithm" in vars(cls) and "Config" not in vars(cls):
            cls.Config = config_for(cls.algorithm)  # type: ignore[misc]

    @classmethod
    def unfit(cls, task: Task, config: Any) -> str | None:
        return why_actions_do_not_fit(task, cls.actions) or task.observations.why_not_encodable()

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        if task.explorer and (
            own := [name for name in OWN_EXPLORATION if getattr(config, name, None) is not None]
        ):
            raise RlplugError(
                f"{own[0]} is for SB3's own exploration, and a strategy is named too. Keep one."
            )
        self._observations = Observations(task, self.takes_multi_spaces)
        self._actions = ActionsFor(
            task, self.actions == "enumerated" or (task.masked and self.uses_masks), self.takes_multi_spaces
        )
        self._first_budget = task.steps
        self._loaded: dict[str, Any] | None = None
        self._build(replay_size=config.n_envs)

    def _build(self, replay_size: int) -> None:
        config = self.config
        arguments = constructor_arguments(config, self.task.steps, self._actions.space.shape)
        if "buffer_size" in arguments:
            arguments["buffer_size"] = replay_size
        self._env = RecordedVecEnv(self.task, config.n_envs, self._observations, self._actions)
        policy = self._policy_name()
        check_policy_kwargs(self.algorithm.policy_aliases[policy], arguments.get("policy_kwargs") or {})
        if arguments.get("device", "").startswith("cuda") and not torch.cuda.is_available():
            arguments["device"] = "cpu"  # as SB3 does itself; so a run from a GPU opens anywhere
        try:
            self.model = self.algorithm(policy, self._normalized(self._env), seed=self.task.seed, **arguments)
        except (AssertionError, ValueError, TypeError, MemoryError) as error:  # how SB3 reports a bad option
            raise RlplugError(f"{self.algorithm.__name__} refuses its options: {error}") from error
        self.model.set_logger(Logger(None, []))  # the default one leaves a folder behind

    def _policy_name(self) -> str:
        known, family = self.algorithm.policy_aliases, self._observations.policy_family
        name = self.config.policy or next(
            (name for name in known if name.startswith(family)), f"{family}Policy"
        )
        if name not in known:
            raise RlplugError(
                f"{self.algorithm.__name__} has no policy {name}. {RlplugError.suggest(name, known)}"
            )
        return name

    def _normalized(self, env: RecordedVecEnv) -> Any:
        if not self.config.normalize:
            return env
        options = dict(
            Normalize.parse({}, "normalize") if self.config.normalize is True else self.config.normalize
        )
        space = env.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        numeric = [
            key for key, part in parts.items() if isinstance(part, spaces.Box) and not is_image_space(part)
        ]
        options["norm_obs"] &= bool(numeric)
        keys = numeric if isinstance(space, spaces.Dict) else None
        return VecNormalize(env, gamma=self.config.gamma, norm_obs_keys=keys, **options)

    def learn(self, training: Training) -> None:
        # Built afresh, because that seeds the global generators just as in plain SB3, and sizes the replay.
        self._build(self._replay_size())
        model, n_envs = self.model, self.config.n_envs
        self._env.envs = training.envs(n_envs, subprocesses=self.config.subprocesses)
        if self._loaded:
            self._restore_for_training(self._loaded)
        self._prepare()
        try:
            model.learn(
                self.task.steps - training.step, _Sync(training), reset_num_timesteps=not training.step
            )
        except _Stop:
            pass
        except ValueError as error:
            if "to satisfy the constraint" not in str(error):  # torch's words for a distribution of NaNs
                raise
            raise RlplugError(
                f"{self.algorithm.__name__} diverged at step {training.step}: its outputs are not numbers. "
                "Lower the learning_rate."
            ) from None

    def _prepare(self) -> None:
        """Called when the model is ready to learn."""

    def _replay_size(self) -> int:
        """No more than the run can fill, with room for SB3's last rollout to overshoot."""
        config, buffer = self.config, getattr(self.model, "replay_buffer", None)
        if buffer is None:
            return 0
        frequency = config.train_freq if isinstance(config.train_freq, tuple) else (config.train_freq, "step")
        rollout = frequency[0] * (1 if frequency[1] == "step" else 10_000) + 1
        size = min(config.buffer_size, self.task.steps + rollout * config.n_envs)
        stored = (
            buffer.observations.values() if isinstance(buffer.observations, dict) else [buffer.observations]
        )
        each = 2 * sum(math.prod(part.shape[2:]) * part.itemsize for part in stored) + 20
        self.task.require_replay_memory(size, each)
        return size

    def _restore_for_training(self, state: dict[str, Any]) -> None:
        model = self.model
        restore_model(model, state)
        if "resume" in state:
            restore_replay(model.replay_buffer, state["resume"])
        model.set_random_seed(int(self.rng.integers(2**31)))  # else the first episodes would come again
        if hasattr(model, "exploration_schedule"):
            # SB3 counts in shares of the budget, and a longer budget must not make it explore again.
            schedule, stretch = model.exploration_schedule, self.task.steps / self._first_budget
            model.exploration_schedule = lambda remaining: schedule(1 - (1 - remaining) * stretch)
            model.exploration_rate = schedule(1 - model.num_timesteps / self._first_budget)
        self._loaded = None

    def _inputs(self, obs: Any) -> Any:
        batch, normalizer = self._observations.batch([obs]), self.model.get_vec_normalize_env()
        return normalizer.normalize_obs(batch) if normalizer else batch

    def _tensor(self, obs: Any) -> Any:
        self.model.policy.set_training_mode(False)
        return self.model.policy.obs_to_tensor(self._inputs(obs))[0]

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self._actions.decode(self.model.predict(self._inputs(obs), deterministic=True)[0][0])

    def value_estimate(self, obs: Any, mask: Any) -> float | None:
        policy = self.model.policy
        with torch.no_grad():
            if hasattr(policy, "critic_target"):
                tensor = self._tensor(obs)
                return float(policy.critic(tensor, policy.actor._predict(tensor, True))[0].mean())
            if hasattr(policy, "predict_values") and not hasattr(policy, "lstm_actor"):
                return float(policy.predict_values(self._tensor(obs)))
        return None

    def summary(self) -> dict[str, Any]:
        return {"updates": self.model._n_updates}

    def state_dict(self) -> dict[str, Any]:
        state = {"first_budget": self._first_budget, **model_state(self.model)}
        buffer = getattr(self.model, "replay_buffer", None)
        return state if buffer is None else {**state, "resume": replay_state(buffer)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loaded, self._first_budget = state, state["first_budget"]
        restore_model(self.model, state)


class Sb3QAgent(Sb3Agent):
    """For algorithms with Q-values, which exploration plugins can drive."""

    actions = "enumerated"
    uses_exploration = True

    def q_values(self, obs: Any) -> np.ndarray:
        with torch.no_grad():
            return self._q_tensor(self._tensor(obs))[0].cpu().numpy()

    def _q_tensor(self, inputs: Any) -> torch.Tensor:
        return self.model.q_net(inputs)

    def value_estimate(self, obs: Any, mask: Any) -> float:
        return float(self.q_values(obs).max())

    def _prepare(self) -> None:
        if (explorer := self.task.explorer) is None:
            return
        ties = np.zeros(self.task.n_actions)

        def sample_action(learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> Any:
            q_values = self.q_values if self.model.num_timesteps >= learning_starts else lambda obs: ties
            # No mask is passed: SB3's targets range over all actions, so each must be tried and get a value.
            chosen = np.array(
                [explorer.select(obs, None, q_values, i) for i, obs in enumerate(self._env.latest)]
            )
            return chosen, chosen

        self.model._sample_action = sample_action
