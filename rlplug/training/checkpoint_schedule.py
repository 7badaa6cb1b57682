"""Finds the moment for a checkpoint or a stop: one from which the run can be resumed exactly."""

from rlplug.contracts.agent import Agent
from rlplug.envs.parallel import Copies

_MID_EPISODE = "it was saved within an episode"
# How many steps `stop_at` waits for an episode to end where there is no time limit, and where none ever has.
_PATIENCE, _ENDLESS_PATIENCE = 100_000, 1_000


class CheckpointSchedule:
    """A pause waits until every copy has ended an episode."""

    def __init__(self, agent: Agent, copies: Copies, time_limit: int | None) -> None:
        self._agent, self._copies, self._time_limit = agent, copies, time_limit
        self.is_wanted = False
        self.in_model_episode = False
        """Whether a compiled loop, which steps no copy, is within an episode."""

    def may_pause(self) -> bool:
        """Ask until it says yes, or until waiting is no longer worth it. Then call `done`."""
        if not self.is_wanted:
            self.is_wanted = True
            self._copies.keep_journals(True)
        return self.why_inexact() != _MID_EPISODE

    def done(self) -> None:
        self.is_wanted = False
        self._copies.keep_journals(False)

    def patience(self, *, episodes_end: bool) -> int:
        """For how many steps `stop_at` waits."""
        return len(self._copies.envs) * (
            self._time_limit or (_PATIENCE if episodes_end else _ENDLESS_PATIENCE)
        )

    def why_inexact(self, *, within_step: bool = False) -> str | None:
        """Why a run that is resumed from this moment would differ from an unbroken one."""
        if self._copies.envs and not self._agent.resumes_exactly:
            return "the agent does not resume exactly"
        explorer, envs = self._agent.task.explorer, self._copies.envs
        if len(envs) > 1 and explorer and not explorer.can_continue_episodes:
            return "there are several copies, and the strategy keeps state within an episode"
        return (
            _MID_EPISODE
            if within_step or self.in_model_episode or not self._copies.can_be_restored()
            else None
        )
