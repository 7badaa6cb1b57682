"""Defines what a checkpoint holds. Only the migrations also know its keys."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.runs.migrations import migrate_checkpoint
from rlplug.runs.tensors import FORMAT, RESUME
from rlplug.spaces.memory import MemorySettings
from rlplug.spaces.storage import space_from_state, space_state

_TASK_FIELDS = ("gamma", "steps", "seed", "masks", "mask_source", "picks_row", "value_bound", "n_states")


class EnvState(NamedTuple):
    """The changes to an environment since its first reset, as `rlplug.envs.state` encodes them."""

    changes: list[dict[str, Any]]
    buffer: np.ndarray
    unkept: list[dict[str, Any]]
    """These are the attributes that have changed but could not be stored."""
    failed: bool = False
    """This is True if the state was saved after an error."""


NO_STATE = EnvState([], np.zeros(0, np.uint8), [])


class SavedEnv(NamedTuple):
    """The seed, the state and the actions that bring a new environment to where a saved one was."""

    first_seed: int
    state: EnvState
    actions: list[Any]
    """These are the actions of an unfinished episode, whose reset came after `state` was taken."""
    obs: int | None = None
    """This is the digest of the observation that those actions led to."""
    episodes: dict[str, Any] | None = None
    """For a vector environment, its unfinished episodes. This is empty if they cannot be continued."""


class Standing(NamedTuple):
    """How the policy of one step did in validation."""

    score: float
    """This is what `rank_by` names, with the sign that makes more better."""
    step: int
    excess: Sequence[float] = ()
    """By so much its cost may be above each limit of `constraints`."""

    @property
    def keeps_limits(self) -> bool:
        return not any(self.excess)


@dataclass(frozen=True, kw_only=True)
class ResumeState:
    """The state of the environments and the trainer that only further training needs."""

    generator: dict[str, Any] | None
    """The state of the first environment's `np_random`, which a compiled loop draws from without any reset."""
    envs: list[SavedEnv | None]
    globals: dict[str, Any]
    first_value: float | None
    """This and `largest_reward` set the scale against which divergence is judged."""
    largest_reward: float


@dataclass(frozen=True, kw_only=True)
class TrainerState:
    """The trainer's counters and metrics at one step."""

    step: int
    metrics: dict[str, Any]
    swapped_actions: int = 0
    best: Sequence[Any] | None = None
    """The fields of the best policy's `Standing`."""
    constraints: dict[str, Any] | None = None
    """This is the state by which the multipliers are steered."""
    reached_target: bool = False
    reward_range: Sequence[float] = (0.0, 0.0)
    observations: dict[str, Any] | None = None
    """This is the state of the check for observations that never change."""
    inexact: str | None = None
    """This says why a resume from here would differ from an unbroken run, or is None if it would not."""
    resume: ResumeState | None = None


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """An agent, with its strategy and its task, at one step of a run."""

    task: dict[str, Any]
    spaces: list[dict[str, Any]]
    masks: dict[str, Any]
    wrapper_statistics: list[dict[str, Any]]
    agent: dict[str, Any]
    rng: Any
    explorer: dict[str, Any] | None
    trainer: TrainerState
    summary: dict[str, Any]
    agent_format: int = FORMAT
    """The format of the agent's state, which stays as it is when an old policy is written again."""

    @classmethod
    def of(cls, agent: Agent, trainer: TrainerState, summary: dict[str, Any]) -> "Checkpoint":
        """Take a checkpoint that shares the agent's arrays, so it must be written before the agent learns on."""
        return cls(**agent_state(agent), trainer=trainer, summary=summary)

    def policy_only(self) -> "Checkpoint":
        """Give an independent copy, without what only further training needs."""
        return replace(
            self,
            agent=without_resume(self.agent),
            explorer=without_resume(self.explorer),
            trainer=replace(self.trainer, resume=None),
        )

    def stored_task(self, lookup: Any) -> Task:
        """Rebuild the task that the agent was trained on, without building an environment."""
        observation_space, action_space = map(space_from_state, self.spaces)
        task = Task(observation_space, action_space, **{k: self.task[k] for k in _TASK_FIELDS}, lookup=lookup)
        task.multipliers = copy.copy(self.task["multipliers"])
        memory = self.task["memory"]
        return task.with_memory(MemorySettings.from_data(memory)) if memory else task

    def restore(self, agent: Agent) -> None:
        """Load this checkpoint into a newly built agent, with its generator, masks and explorer."""
        migrate = getattr(agent, "migrate_state", None) if self.agent_format < FORMAT else None
        agent.load_state_dict(migrate(self.agent, self.agent_format) if migrate else self.agent)
        agent.rng.bit_generator.state = self.rng
        agent.task.known_masks.load_state_dict(self.masks)
        agent.task.wrapper_statistics = self.wrapper_statistics
        agent.task.started_from = self.task["started_from"]
        agent.task.reported_costs = [*self.task["reported_costs"]]
        if agent.task.multipliers is not None:
            agent.task.multipliers[:] = self.task["multipliers"]
        if agent.task.explorer:
            agent.task.explorer.load_state_dict(self.explorer or {})

    def as_tree(self) -> dict[str, Any]:
        trainer = vars(self.trainer).copy()
        if resume := self.trainer.resume:
            envs = [saved and saved._asdict() | {"state": saved.state._asdict()} for saved in resume.envs]
            trainer[RESUME] = vars(resume) | {"envs": envs}
        return vars(self) | {"trainer": trainer}

    @classmethod
    def from_tree(cls, tree: dict[str, Any], format: int) -> "Checkpoint":
        tree = migrate_checkpoint(tree, format)
        trainer = tree["trainer"]
        if resume := trainer.get(RESUME):  # it is read only to train further
            envs = [
                saved and SavedEnv(**saved | {"state": EnvState(**saved["state"])})
                for saved in resume["envs"]
            ]
            trainer = trainer | {RESUME: ResumeState(**resume | {"envs": envs})}
        parts: dict[str, Any] = tree | {"trainer": TrainerState(**trainer)}
        return cls(**parts)


def agent_state(agent: Agent) -> dict[str, Any]:
    """Return the fields of a `Checkpoint` that come from the agent and its task."""
    task = agent.task
    extras = {
        "memory": task.memory and task.memory.settings.as_data(),
        "started_from": task.started_from,
        "multipliers": copy.copy(task.multipliers),
        "reported_costs": [*task.reported_costs],
    }
    return {
        "task": {name: getattr(task, name) for name in _TASK_FIELDS} | extras,
        "spaces": [*map(space_state, task.env_spaces)],
        "masks": task.known_masks.state_dict(),
        "wrapper_statistics": task.wrapper_statistics,
        "agent": agent.state_dict(),
        "rng": agent.rng.bit_generator.state,
        "explorer": task.explorer.state_dict() if task.explorer else None,
    }


def without_resume(state: Any) -> Any:
    """Give a deep copy, without what only further training needs."""
    if isinstance(state, dict):
        return {key: without_resume(item) for key, item in state.items() if key != RESUME}
    return [*map(without_resume, state)] if isinstance(state, list) else copy.deepcopy(state)
