"""What a checkpoint holds. No other file knows its keys."""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rlplug.contracts.agent import Agent
from rlplug.contracts.task import Task
from rlplug.runs.migrations import migrate_checkpoint
from rlplug.runs.tensors import FORMAT, RESUME
from rlplug.spaces.memory import MemorySettings
from rlplug.spaces.storage import space_from_state, space_state

_TASK_FIELDS = ("gamma", "steps", "seed", "masks", "mask_source", "value_bound", "n_states")


class EnvState(NamedTuple):
    """What has changed in an environment since its first reset, as `rlplug.envs.state` encodes it."""

    changes: list[dict[str, Any]]
    buffer: np.ndarray
    unkept: list[dict[str, Any]]
    """What has changed but could not be stored."""


NO_STATE = EnvState([], np.zeros(0, np.uint8), [])


class SavedEnv(NamedTuple):
    """How to bring a new copy of the environment to where one was."""

    first_seed: int
    state: EnvState
    actions: list[Any]
    """If it was within an episode: the actions since that episode's reset, which came after the `state`."""
    obs: int | None = None
    """The digest of the observation that those actions led to."""


@dataclass(frozen=True, kw_only=True)
class ResumeState:
    """What only further training needs of the session."""

    generator: dict[str, Any] | None
    """The state of the first copy's `np_random`, which a compiled loop draws from without any reset."""
    copies: list[SavedEnv | None]
    globals: dict[str, Any]
    first_value: float | None
    largest_reward: float


@dataclass(frozen=True, kw_only=True)
class SessionState:
    """How far training has come."""

    step: int
    swapped_actions: int
    best: tuple[float, int] | None
    """The best mean return on the episodes that choose, and its step."""
    reached_target: bool
    reward_range: list[float]
    curve: dict[str, Any]
    inexact: str | None
    """Why a run that is resumed from here would differ from an unbroken one."""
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
    session: SessionState
    summary: dict[str, Any]
    format: int = FORMAT
    """The format of the file that it was read from, and so of the agent's state."""

    @classmethod
    def of(cls, agent: Agent, session: SessionState, summary: dict[str, Any]) -> "Checkpoint":
        """It shares the agent's arrays, so write it before the agent learns on."""
        return cls(**agent_state(agent), session=session, summary=summary)

    def policy_only(self) -> "Checkpoint":
        """A copy of its own, without what only further training needs."""
        return replace(
            self,
            agent=without_resume(self.agent),
            explorer=without_resume(self.explorer),
            session=replace(self.session, resume=None),
        )

    def stored_task(self, lookup: Any) -> Task:
        observation_space, action_space = map(space_from_state, self.spaces)
        task = Task(observation_space, action_space, **{k: self.task[k] for k in _TASK_FIELDS}, lookup=lookup)
        memory = self.task.get("memory")
        return task.with_memory(MemorySettings.from_data(memory)) if memory else task

    def restore(self, agent: Agent) -> None:
        migrate = getattr(agent, "migrate_state", None) if self.format < FORMAT else None
        agent.load_state_dict(migrate(self.agent, self.format) if migrate else self.agent)
        agent.rng.bit_generator.state = self.rng
        agent.task.known_masks.load_state_dict(self.masks)
        agent.task.wrapper_statistics = self.wrapper_statistics
        agent.task.started_from = self.task.get("started_from")
        if agent.task.explorer:
            agent.task.explorer.load_state_dict(self.explorer or {})

    def as_tree(self) -> dict[str, Any]:
        session, resume = vars(self.session).copy(), self.session.resume
        if resume:
            session[RESUME] = vars(resume) | {
                "copies": [
                    saved and saved._asdict() | {"state": saved.state._asdict()} for saved in resume.copies
                ]
            }
        return vars(self) | {"session": session}

    @classmethod
    def from_tree(cls, tree: dict[str, Any], format: int) -> "Checkpoint":
        tree = migrate_checkpoint(tree, format)
        session, resume = tree["session"], tree["session"].get(RESUME)
        if resume:
            copies = [
                saved and SavedEnv(**saved | {"state": EnvState(**saved["state"])})
                for saved in resume["copies"]
            ]
            session = session | {RESUME: ResumeState(**resume | {"copies": copies})}
        # A policy that is written again keeps its agent's state, and so that state's format.
        parts: dict[str, Any] = {"format": format, **tree, "session": SessionState(**session)}
        return cls(**parts)


def agent_state(agent: Agent) -> dict[str, Any]:
    task = agent.task
    memory = {"memory": task.memory.settings.as_data()} if task.memory else {}
    start = {"started_from": task.started_from} if task.started_from else {}
    return {
        "task": {name: getattr(task, name) for name in _TASK_FIELDS} | memory | start,
        "spaces": [*map(space_state, task.env_spaces)],
        "masks": task.known_masks.state_dict(),
        "wrapper_statistics": task.wrapper_statistics,
        "agent": agent.state_dict(),
        "rng": agent.rng.bit_generator.state,
        "explorer": task.explorer.state_dict() if task.explorer else None,
    }


def without_resume(state: Any) -> Any:
    """A deep copy, without what only further training needs."""
    if isinstance(state, dict):
        return {key: without_resume(item) for key, item in state.items() if key != RESUME}
    return [*map(without_resume, state)] if isinstance(state, list) else copy.deepcopy(state)
