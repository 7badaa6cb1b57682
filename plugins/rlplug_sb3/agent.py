"""The adapter that makes an agent of an SB3 algorithm."""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.preprocessing import is_image_space

from rlplug import Agent, RlplugError, Task, Training
from rlplug_sb3 import warm_start
from rlplug_sb3.actions import Wanted, actions_for, first_edition_actions, why_actions_do_not_fit
from rlplug_sb3.hardware import fitting_threads, is_present
from rlplug_sb3.logger import CurveLogger
from rlplug_sb3.observations import Needs, first_edition_observations, observations_for
from rlplug_sb3.options import (
    OWN_EXPLORATION,
    Normalize,
    check_policy_kwargs,
    config_for,
    constructor_arguments,
    uses_her,
)
from rlplug_sb3.replay import bytes_per_step, replay_state, restore_replay, shallow_copy
from rlplug_sb3.sampling import Policy, episode_policy, has_distribution
from rlplug_sb3.state import model_state, restore_model
from rlplug_sb3.traced import traced_predict
from rlplug_sb3.vector import NormalizedVecEnv, RecordedVecEnv

# Weights make sense only under the translation of spaces that they were trained with, so a run keeps its own.
_EDITIONS = {1: (first_edition_observations, first_edition_actions), 2: (observations_for, actions_for)}
_GOALS = ("achieved_goal", "desired_goal")


class _Stop(Exception):
    """Leaves SB3's loop at the start of a rollout."""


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


class _WaitForAnEpisode(BaseCallback):
    """HER samples only from whole episodes, so its warm-up lasts until there is one."""

    has_one = False

    def _on_rollout_end(self) -> None:
        model: Any = self.model
        self.has_one = self.has_one or bool(model.replay_buffer.ep_length[: model.replay_buffer.size()].any())
        if not self.has_one:
            model.learning_starts = max(model.learning_starts, model.num_timesteps)

    def _on_step(self) -> bool:
        return True


class Sb3Agent(Agent):
    """Subclass it, and set `algorithm` to an SB3-compatible class. Its constructor gives the options."""

    step_sizes = ("learning_rate", "clip_range", "clip_range_vf")
    takes_entry_masks = True
    inherited_options = ("policy", "policy_kwargs", "normalize", "use_sde")
    warm_options = warm_start.OPTIONS
    take_over, imitate = warm_start.take_over, warm_start.imitate
    algorithm: ClassVar[Any]
    actions: ClassVar[Wanted] = "any"
    """What the algorithm takes: any, finite, enumerated (Discrete only) or continuous."""
    takes_multi_spaces: ClassVar[bool] = True
    """False if it fails on MultiDiscrete observations or MultiBinary actions, which are then translated."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "algorithm" in vars(cls) and "Config" not in vars(cls):
            cls.Config = config_for(cls.algorithm)  # type: ignore[misc]

    @classmethod
    def unfit(cls, task: Task, config: Any) -> str | None:
        reason = (
            why_actions_do_not_fit(task, cls.actions, cls.uses_masks) or task.observations.why_not_encodable()
        )
        if not reason and uses_her(config):
            observations = observations_for(task, cls._needs(config))
            if not all(map(observations.leaves_alone, _GOALS)):
                return (
                    "HerReplayBuffer needs MultiInputPolicy, and a flat Dict observation with achieved_goal and "
                    f"desired_goal, each a vector or a choice from zero. This one is {task.observation_space}"
                )
        return reason

    @classmethod
    def _needs(cls, config: Any) -> Needs:
        policies = [config.policy] if config.policy else cls.algorithm.policy_aliases
        given = getattr(config, "policy_kwargs", None) or {}
        extractor = given.get("features_extractor_class")  # SB3's own are kept by name
        return Needs(
            multi_discrete=cls.takes_multi_spaces,
            dicts=any(name.startswith("MultiInput") for name in policies)
            and extractor not in ("FlattenExtractor", "NatureCNN"),
            flat=all(name.startswith("Mlp") for name in policies) or extractor == "FlattenExtractor",
            own_extractor=not isinstance(extractor, str | None),
            raw_pixels=not given.get("normalize_images", True),
        )

    def __init__(self, task: Task, config: Any) -> None:
        super().__init__(task, config)
        if task.explorer and (
            own := [name for name in OWN_EXPLORATION if getattr(config, name, None) is not None]
        ):
            raise RlplugError(
                f"{own[0]} is for SB3's own exploration, and a strategy is named too. Keep one."
            )
        self._first_budget = task.steps
        self.lessons: dict[str, Any] | None = None
        """What an off-policy model is held to for a while after imitating."""
        self._loaded: dict[str, Any] | None = None
        """A loaded state, until `learn` has made room for its replay."""
        self._translate(max(_EDITIONS))

    def _translate(self, edition: int) -> None:
        """Choose how SB3 sees the spaces, and build a model that can act."""
        observations, actions = _EDITIONS[edition]
        self._edition = edition
        self._observations = observations(self.task, self._needs(self.config))
        self._actions = actions(
            self.task, self.actions, uses_masks=self.uses_masks, multi_binary=self.takes_multi_spaces
        )
        self._build(replay_size=self.config.n_envs)

    def _build(self, replay_size: int) -> None:
        config = self.config
        arguments = constructor_arguments(config, self.task.steps, self._actions.space.shape)
        if "buffer_size" in arguments:
            arguments["buffer_size"] = replay_size
        self._env = RecordedVecEnv(self.task, config.n_envs, self._observations, self._actions)
        policy = self._policy_name()
        check_policy_kwargs(self.algorithm.policy_aliases[policy], arguments.get("policy_kwargs") or {})
        if self._observations.float_pixels:
            arguments["policy_kwargs"] = {**(arguments.get("policy_kwargs") or {}), "normalize_images": False}
        if not is_present(arguments.get("device", "auto")):
            arguments["device"] = "cpu"  # so that a run from a GPU opens anywhere
        try:
            self.model = self.algorithm(policy, self._normalized(self._env), seed=self.task.seed, **arguments)
        except (AssertionError, KeyError, ValueError, TypeError, MemoryError) as error:  # SB3's bad options
            raise RlplugError(f"{self.algorithm.__name__} refuses its options: {error}") from error
        self.model.set_logger(Logger(None, []))  # the default one leaves a folder behind
        self._first_epsilon = getattr(self.model, "exploration_schedule", None)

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
        return NormalizedVecEnv(env, gamma=self.config.gamma, norm_obs_keys=keys, **options)

    def learn(self, training: Training) -> None:
        config = self.config
        if not is_present(device := getattr(config, "device", "auto")) and training.step == 0:
            raise RlplugError(f"device = {device!r}, but torch finds no such device. Use auto or cpu.")
        # A checkpoint may be taken whenever an environment is called, so none is until the model is whole.
        copies = training.copies(self.n_envs, subprocesses=self.subprocesses)
        if uses_her(config) and not copies.envs[0].has_wrapper_attr("compute_reward"):
            raise RlplugError(
                "HerReplayBuffer needs the environment's method compute_reward(achieved_goal, desired_goal, info)."
            )
        # Built afresh, because that seeds the global generators just as in plain SB3, and sizes the replay.
        self._build(self._replay_size(training.step))
        model, self._env.copies = self.model, copies
        if self._loaded:
            self._restore_for_training(self._loaded)
        self._prepare()
        if self.task.is_warm:
            warm_start.prepare(self)
        callbacks: list[BaseCallback] = [_Sync(training)]
        if isinstance(getattr(model, "replay_buffer", None), HerReplayBuffer):
            callbacks.append(_WaitForAnEpisode())
        model.set_logger(CurveLogger(self.task))
        try:
            with fitting_threads(model):
                model.learn(
                    self.task.steps - training.step,
                    callbacks if len(callbacks) > 1 else callbacks[0],
                    reset_num_timesteps=not training.step,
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

    def _replay_size(self, step: int) -> int:
        """No more than the run can fill, with room for SB3's last rollout to overshoot."""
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
        model.set_random_seed(int(self.rng.integers(2**31)))  # else the first episodes would come again
        if schedule := self._first_epsilon:
            # SB3 counts in shares of the budget, and a longer budget must not make it explore again.
            stretch = self.task.steps / self._first_budget
            model.exploration_schedule = lambda remaining: schedule(1 - (1 - remaining) * stretch)
            model.exploration_rate = schedule(1 - model.num_timesteps / self._first_budget)
        self._loaded = None

    def _inputs(self, obs: Any) -> Any:
        batch, normalizer = self._observations.batch([obs]), self.model.get_vec_normalize_env()
        return normalizer.normalize_obs(batch) if normalizer else batch

    def _tensor(self, obs: Any) -> Any:
        self.model.policy.set_training_mode(False)
        return self.model.policy.obs_to_tensor(self._inputs(obs))[0]

    def _predict(self, obs: Any, mask: Any, memory: Any, deterministic: bool) -> tuple[Any, Any]:
        """The action, and a recurrent policy's next memory."""
        masks = {}
        if self.uses_masks and (legal := self.task.mask_for(obs, mask)) is not None:
            masks["action_masks"] = self._actions.flags(legal)
        chosen, memory = self.model.predict(self._inputs(obs), memory, deterministic=deterministic, **masks)
        return self._actions.decode(chosen[0]), memory

    def act(self, obs: Any, mask: Any = None) -> Any:
        return self._predict(obs, mask, None, True)[0]

    def traced_act(self, obs: Any, mask: Any, graph: Any) -> Any:
        flags = self._actions.flags(mask) if self.uses_masks and mask is not None else None
        return self._actions.decode(traced_predict(self.model, self._inputs(obs), flags, graph))

    def _episode_policy(self, rng: np.random.Generator | None) -> Policy:
        choose = episode_policy(
            lambda obs, *rest: self._predict(self.task.checked(obs), *rest), self.model, rng
        )
        return choose if self.uses_masks else self.kept_legal(choose)

    def sampling_policy(self, rng: np.random.Generator) -> Policy | None:
        return self._episode_policy(rng) if has_distribution(self.model) else None

    def value_estimate(self, obs: Any, mask: Any) -> float | None:
        policy = self.model.policy
        with torch.no_grad():
            if hasattr(policy, "critic_target"):
                tensor = self._tensor(obs)
                return self._in_rewards(policy.critic(tensor, policy.actor._predict(tensor, True))[0].mean())
            if hasattr(policy, "predict_values") and not hasattr(policy, "lstm_actor"):
                return self._in_rewards(policy.predict_values(self._tensor(obs)))
        return None

    def _in_rewards(self, value: Any) -> float:
        """A value in the environment's units, which `normalize` has scaled."""
        normalizer = self.model.get_vec_normalize_env()
        return float(normalizer.unnormalize_reward(float(value)) if normalizer else value)

    def summary(self) -> dict[str, Any]:
        return {"updates": self.model._n_updates}

    def state_dict(self) -> dict[str, Any]:
        state = {"first_budget": self._first_budget, "edition": self._edition, **model_state(self.model)}
        if self.lessons:
            state["lessons"] = {"resume": self.lessons}
        if self._loaded and "resume" in self._loaded:
            return {**state, "resume": shallow_copy(self._loaded["resume"])}
        buffer = getattr(self.model, "replay_buffer", None)
        return state if buffer is None else {**state, "resume": replay_state(buffer)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (edition := state.get("edition", 1)) != self._edition:
            self._translate(edition)
        self._loaded, self._first_budget = state, state["first_budget"]
        self.lessons = state.get("lessons", {}).get("resume")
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
        return self._in_rewards(self.q_values(obs).max())

    def sampling_policy(self, rng: np.random.Generator) -> Policy | None:
        """Chooses as the strategy, or SB3's own epsilon, would at the present step."""
        explorer, actions = self.task.explorer, self.task.actions
        if explorer:
            select = explorer.sampler(self.q_values, rng)

            def by_strategy(obs: Any, mask: Any = None) -> Any:
                return actions.action(select(self.task.checked(obs), None))

            return self.kept_legal(by_strategy)
        if self._first_epsilon is None:
            return None
        epsilon = self._first_epsilon(1 - self.model.num_timesteps / self._first_budget)
        draw = actions.sampler(rng)

        def choose(obs: Any, mask: Any = None) -> Any:
            greedy = actions.action(int(self.q_values(obs).argmax()))
            return draw(None) if rng.random() < epsilon else greedy

        return self.kept_legal(choose)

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
