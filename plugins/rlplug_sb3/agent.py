"""The base classes that make an rlplug agent of an SB3 algorithm."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.preprocessing import is_image_space

from rlplug import Agent, Demonstration, RlplugError, Task, Training
from rlplug_sb3.actions import ActionKind, unsupported_actions
from rlplug_sb3.callbacks import HerWarmUpCallback, MetricLogger, StopTraining, SyncCallback
from rlplug_sb3.hardware import device_exists, limited_threads
from rlplug_sb3.imitation import BehaviourCloning, cloning_data
from rlplug_sb3.migrations import ADAPTERS, migrate_state
from rlplug_sb3.observations import ObservationAdapter, PolicyInputs, observation_adapter
from rlplug_sb3.options import (
    EPSILON_OPTIONS,
    Normalize,
    check_policy_kwargs,
    config_for,
    constructor_arguments,
    uses_her,
)
from rlplug_sb3.policies import Policy, actor_of, episode_policy, has_distribution, normalized, q_tensor
from rlplug_sb3.state import (
    bytes_per_step,
    model_state,
    replay_state,
    restore_model,
    restore_replay,
    shallow_copy,
)
from rlplug_sb3.traced import traced_predict
from rlplug_sb3.vec_env import NormalizedVecEnv, TrainingVecEnv

_GOALS = ("achieved_goal", "desired_goal")


class Sb3Agent(Agent):
    """An agent that trains an SB3 model. A subclass sets `algorithm`, whose constructor gives the options."""

    step_sizes = ("learning_rate", "clip_range", "clip_range_vf")
    takes_entry_masks = True
    inherited_options = ("policy", "policy_kwargs", "normalize", "use_sde")
    warm_options = {"learning_rate": 1e-4}
    migrate_state = staticmethod(migrate_state)
    algorithm: ClassVar[Any]
    actions: ClassVar[ActionKind] = "any"
    """The actions that the algorithm takes: any, finite, enumerated (Discrete only) or continuous."""
    takes_multi_spaces: ClassVar[bool] = True
    """False if it fails on MultiDiscrete observations or MultiBinary actions, which are then adapted."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "algorithm" in vars(cls) and "Config" not in vars(cls):
            cls.Config = config_for(cls.algorithm)  # type: ignore[misc]

    @classmethod
    def unfit(cls, task: Task, config: Any) -> str | None:
        reason = (
            unsupported_actions(task, cls.actions, cls.uses_masks) or task.observations.why_not_encodable()
        )
        if not reason and uses_her(config):
            observations = observation_adapter(task, cls._policy_inputs(config))
            if not all(map(observations.keeps_key, _GOALS)):
                return (
                    "HerReplayBuffer needs MultiInputPolicy, and a flat Dict observation with achieved_goal and "
                    f"desired_goal, each a vector or a choice from zero. This one is {task.observation_space}"
                )
        return reason

    @classmethod
    def default_options(cls, task: Task, config: Any, source: Self | None) -> dict[str, Any]:
        observations = observation_adapter(task, cls._policy_inputs(config))
        defaults: dict[str, Any] = {"policy": cls._policy_name(config, observations)}
        has_epsilon = hasattr(config, "exploration_max_eps")
        if task.is_warm and has_epsilon and "exploration_initial_eps" not in config.model_fields_set:
            defaults["exploration_max_eps"] = 0.1
        return defaults

    @classmethod
    def _policy_inputs(cls, config: Any) -> PolicyInputs:
        policies = [config.policy] if config.policy else cls.algorithm.policy_aliases
        given = getattr(config, "policy_kwargs", None) or {}
        extractor = given.get("features_extractor_class")  # SB3's own are kept by name
        return PolicyInputs(
            multi_discrete=cls.takes_multi_spaces,
            dicts=any(name.startswith("MultiInput") for name in policies)
            and extractor not in ("FlattenExtractor", "NatureCNN"),
            flat=all(name.startswith("Mlp") for name in policies) or extractor == "FlattenExtractor",
            own_extractor=not isinstance(extractor, str | None),
            raw_pixels=not given.get("normalize_images", True),
        )

    @classmethod
    def _policy_name(cls, config: Any, observations: ObservationAdapter) -> str:
        known, family = cls.algorithm.policy_aliases, observations.policy_family
        name = config.policy or next((name for name in known if name.startswith(family)), f"{family}Policy")
        if name not in known:
            raise RlplugError(
                f"{cls.algorithm.__name__} has no policy {name}. {RlplugError.suggest(name, known)}"
            )
        return name

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        fields = type(config).model_fields
        changed = [
            name
            for name in EPSILON_OPTIONS
            if name in fields and getattr(config, name) != fields[name].default
        ]
        if task.explorer and changed:
            raise RlplugError(
                f"{changed[0]} is for SB3's own exploration, and a strategy is named too. Keep one."
            )
        self._first_budget = task.steps
        self.lessons: dict[str, Any] | None = None
        """The data of the behaviour cloning loss that an off-policy model keeps for a while after imitating."""
        self._loaded: dict[str, Any] | None = None
        """A loaded state, until `learn` has made room for its replay."""
        self._adapt_spaces(max(ADAPTERS))

    def _adapt_spaces(self, version: int) -> None:
        """Choose the adapters of the spaces, and build a model that can act."""
        observations, actions = ADAPTERS[version]
        self._adapter_version = version
        self._observations = observations(self.task, self._policy_inputs(self.config))
        self._actions = actions(
            self.task, self.actions, uses_masks=self.uses_masks, multi_binary=self.takes_multi_spaces
        )
        self._build(replay_size=self.config.n_envs)

    def _build(self, replay_size: int) -> None:
        config = self.config
        arguments = constructor_arguments(config, self.task.steps, self._actions.space.shape)
        if "buffer_size" in arguments:
            arguments["buffer_size"] = replay_size
        self._env = TrainingVecEnv(self.task, config.n_envs, self._observations, self._actions)
        policy = self._policy_name(config, self._observations)
        check_policy_kwargs(self.algorithm.policy_aliases[policy], arguments.get("policy_kwargs") or {})
        if self._observations.float_pixels:
            arguments["policy_kwargs"] = {**(arguments.get("policy_kwargs") or {}), "normalize_images": False}
        if not device_exists(arguments.get("device", "auto")):
            arguments["device"] = "cpu"  # so that a run from a GPU opens anywhere
        seed = self.task.seed if self.task.seeds_globals else None  # SB3 seeds the global generators with it
        try:
            self.model = self.algorithm(policy, self._normalized(self._env), seed=seed, **arguments)
        except (AssertionError, KeyError, ValueError, TypeError, MemoryError) as error:  # SB3's bad options
            raise RlplugError(f"{self.algorithm.__name__} refuses its options: {error}") from error
        if seed is None:
            self._seed(self.task.seed)
        self.model.set_logger(Logger(None, []))  # the default one leaves a folder behind
        self._epsilon_schedule = getattr(self.model, "exploration_schedule", None)

    def _seed(self, seed: int) -> None:
        """Seed the model as SB3 does, but leave the global generators alone if other threads use them."""
        if self.task.seeds_globals:
            self.model.set_random_seed(seed)
        else:
            self.model.action_space.seed(seed)
            self._env.seed(seed)

    def _normalized(self, env: TrainingVecEnv) -> Any:
        if not self.config.normalize:
            return env
        options = dict(Normalize() if self.config.normalize is True else self.config.normalize)
        space = env.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        numeric = [
            key for key, part in parts.items() if isinstance(part, spaces.Box) and not is_image_space(part)
        ]
        options["norm_obs"] &= bool(numeric)
        keys = numeric if isinstance(space, spaces.Dict) else None
        return NormalizedVecEnv(env, gamma=self.config.gamma, norm_obs_keys=keys, **options)

    def learn(self, training: Training) -> None:
        config = self.config
        if not device_exists(device := getattr(config, "device", "auto")) and training.step == 0:
            raise RlplugError(f"device = {device!r}, but torch finds no such device. Use auto or cpu.")
        # A checkpoint may be taken whenever an environment is called, so none is until the model is whole.
        parallel = training.copies(self.n_envs, subprocesses=self.subprocesses)
        if uses_her(config) and not parallel.envs[0].has_wrapper_attr("compute_reward"):
            raise RlplugError(
                "HerReplayBuffer needs the environment's method compute_reward(achieved_goal, desired_goal, info)."
            )
        # Built afresh, because that seeds the global generators just as in plain SB3, and sizes the replay.
        self._build(self._replay_size(training.step))
        model, self._env.parallel = self.model, parallel
        if self._loaded:
            self._restore_for_training(self._loaded)
        if (cap := getattr(config, "exploration_max_eps", 1)) < 1:
            schedule = model.exploration_schedule
            model.exploration_schedule = lambda remaining: min(schedule(remaining), cap)
            model.exploration_rate = min(model.exploration_rate, cap)
        self._prepare()
        if self.task.is_warm:
            self._prepare_warm_start()
        callbacks: list[BaseCallback] = [SyncCallback(training)]
        if isinstance(getattr(model, "replay_buffer", None), HerReplayBuffer):
            callbacks.append(HerWarmUpCallback())
        model.set_logger(MetricLogger(self))
        try:
            with limited_threads(model):
                model.learn(
                    self.task.steps - training.step,
                    callbacks if len(callbacks) > 1 else callbacks[0],
                    reset_num_timesteps=not training.step,
                )
        except StopTraining:
            pass
        except ValueError as error:
            if "to satisfy the constraint" not in str(error):  # torch's words for a distribution of NaNs
                raise
            raise RlplugError(
                f"{self.algorithm.__name__} diverged at step {training.step}: its outputs are not numbers. "
                "Lower the learning_rate."
            ) from None

    def _prepare(self) -> None:
        """A subclass may change the model here, when it is ready to learn."""

    def _prepare_warm_start(self) -> None:
        """Drop the random warm-up of a run with an `init`, and keep its cloning loss while that lasts."""
        model = self.model
        if sample := getattr(model, "_sample_action", None):
            model._sample_action = lambda learning_starts, *others: sample(0, *others)

        def add_cloning_gradients(*_: Any) -> None:
            if self.lessons and not BehaviourCloning(model, self.lessons, self.rng).add_gradients(
                self._first_budget
            ):
                self.lessons = None

        if self.lessons:
            actor_of(model).optimizer.register_step_pre_hook(add_cloning_gradients)

    def _replay_size(self, step: int) -> int:
        """Return a size that is no more than the run can fill, with room for SB3's last rollout to overshoot."""
        config, buffer = self.config, getattr(self.model, "replay_buffer", None)
        if buffer is None:
            return 0
        frequency = config.train_freq if isinstance(config.train_freq, tuple) else (config.train_freq, "step")
        rollout = frequency[0] * (1 if frequency[1] == "step" else 10_000) + 1
        held = (self._loaded or {}).get("resume", {}).get("filled", 0) * config.n_envs
        size = min(config.buffer_size, self.task.steps + max(held - step, 0) + rollout * config.n_envs)
        self.task.require_replay_memory(size, bytes_per_step(buffer))
        return size

    def _restore_for_training(self, state: dict[str, Any]) -> None:
        model = self.model
        restore_model(model, state)
        if "resume" in state:
            restore_replay(model.replay_buffer, state["resume"])
        self._seed(int(self.rng.integers(2**31)))  # else the first episodes would come again
        if schedule := self._epsilon_schedule:
            # SB3 counts in shares of the budget, and a longer budget must not make it explore again.
            ratio = self.task.steps / self._first_budget
            model.exploration_schedule = lambda remaining: schedule(1 - (1 - remaining) * ratio)
            model.exploration_rate = schedule(1 - model.num_timesteps / self._first_budget)
        self._loaded = None

    def _inputs(self, obs: Any) -> Any:
        return normalized(self.model, self._observations.batch([obs]))

    def _tensor(self, obs: Any) -> Any:
        self.model.policy.set_training_mode(False)
        return self.model.policy.obs_to_tensor(self._inputs(obs))[0]

    def _predict(self, obs: Any, mask: Any, state: Any, deterministic: bool) -> tuple[Any, Any]:
        """Return the action, and a recurrent policy's next state."""
        masks = {}
        if self.uses_masks and (legal := self.task.mask_for(obs, mask)) is not None:
            masks["action_masks"] = self._actions.action_masks(legal)
        chosen, state = self.model.predict(self._inputs(obs), state, deterministic=deterministic, **masks)
        return self._actions.decode(chosen[0]), state

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self._predict(obs, mask, None, True)[0]

    def traced_act(self, obs: Any, mask: Any, graph: Any) -> Any:
        flags = self._actions.action_masks(mask) if self.uses_masks and mask is not None else None
        chosen = traced_predict(self.model, self._observations.single(obs), flags, graph)
        return self._actions.traced_decode(chosen)

    def _episode_policy(self, rng: np.random.Generator | None) -> Policy:
        return episode_policy(
            lambda obs, *rest: self._predict(self.task.checked(obs), *rest), self.model, rng
        )

    def sampling_policy(self, rng: np.random.Generator) -> Policy | None:
        return self._episode_policy(rng) if has_distribution(self.model) else None

    def value_estimate(self, obs: Any, mask: Any) -> float | None:
        policy = self.model.policy
        with torch.no_grad():
            if hasattr(policy, "critic_target"):
                tensor = self._tensor(obs)
                return self._unnormalized(
                    policy.critic(tensor, policy.actor._predict(tensor, True))[0].mean()
                )
            if hasattr(policy, "predict_values") and not hasattr(policy, "lstm_actor"):
                return self._unnormalized(policy.predict_values(self._tensor(obs)))
        return None

    def _unnormalized(self, value: Any) -> float:
        """Convert a value that `normalize` has scaled back to the units of the rewards."""
        normalizer = self.model.get_vec_normalize_env()
        return float(normalizer.unnormalize_reward(float(value)) if normalizer else value)

    def summary(self) -> dict[str, Any]:
        return {"updates": self.model._n_updates}

    def state_dict(self) -> dict[str, Any]:
        state = {
            "first_budget": self._first_budget,
            "edition": self._adapter_version,
            **model_state(self.model),
        }
        if self.lessons:
            state["lessons"] = {"resume": self.lessons}
        if self._loaded and "resume" in self._loaded:
            return {**state, "resume": shallow_copy(self._loaded["resume"])}
        buffer = getattr(self.model, "replay_buffer", None)
        return state if buffer is None else {**state, "resume": replay_state(buffer)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["edition"] != self._adapter_version:
            self._adapt_spaces(state["edition"])
        self._loaded, self._first_budget = state, state["first_budget"]
        self.lessons = state.get("lessons", {}).get("resume")
        restore_model(self.model, state)

    def take_over(self, state: dict[str, Any]) -> None:
        fresh = {"counters": dict.fromkeys(state["counters"], 0), "first_budget": self.task.steps}
        self.load_state_dict(state | fresh)

    def imitate(self, demonstrations: Sequence[Demonstration]) -> None:
        model = self.model
        if not isinstance(model.policy, torch.nn.Module):
            raise RlplugError(
                f"init: {type(model).__name__} cannot imitate, as its policy is no torch module."
            )
        data = cloning_data(model, demonstrations, self._observations, self._actions, self.uses_masks)
        with limited_threads(model):
            BehaviourCloning(model, data, self.rng).pretrain(has_images=bool(self.task.observations.images))
        self.lessons = data if hasattr(model, "replay_buffer") else None
        self._loaded = self.state_dict()  # `learn` builds a new model, and restores this


class Sb3QAgent(Sb3Agent):
    """An SB3 agent with Q-values, which an exploration strategy can drive."""

    actions = "enumerated"
    uses_exploration = True

    def q_values(self, obs: Any) -> np.ndarray:
        with torch.no_grad():
            return q_tensor(self.model.policy, self._tensor(obs))[0].cpu().numpy()

    def value_estimate(self, obs: Any, mask: Any) -> float:
        return self._unnormalized(self.q_values(obs).max())

    def sampling_policy(self, rng: np.random.Generator) -> Policy | None:
        """Choose as the strategy, or SB3's own epsilon, would at the present step."""
        explorer, actions = self.task.explorer, self.task.actions
        if explorer:
            select = explorer.sampler(self.q_values, rng)

            def by_strategy(obs: Any, mask: Any = None) -> Any:
                return actions.action(select(self.task.checked(obs), None))

            return by_strategy
        if self._epsilon_schedule is None:
            return None
        epsilon = self._epsilon_schedule(1 - self.model.num_timesteps / self._first_budget)
        draw = actions.sampler(rng)

        def choose(obs: Any, mask: Any = None) -> Any:
            greedy = actions.action(int(self.q_values(obs).argmax()))
            return draw(None) if rng.random() < epsilon else greedy

        return choose

    def _prepare(self) -> None:
        if (explorer := self.task.explorer) is None:
            return
        ties = np.zeros(self.task.n_actions)

        def sample_action(learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> Any:
            q_values = self.q_values if self.model.num_timesteps >= learning_starts else lambda obs: ties
            # No mask is passed: SB3's targets range over all actions, so each must be tried and get a value.
            chosen = np.array(
                [explorer.select(obs, None, q_values, i) for i, obs in enumerate(self._env.last_observations)]
            )
            return chosen, chosen

        self.model._sample_action = sample_action
