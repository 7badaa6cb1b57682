"""Wraps the methods that a user calls on an agent, so that neither the user nor the agent's author can skip a rule.

Training and evaluation call the methods as they were written, since the monitor applies the same rules there.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from types import FunctionType, MethodType
from typing import Any

from rlplug.contracts.abilities import Policy
from rlplug.contracts.remembering import PolicyWithMemory
from rlplug.contracts.task import Task
from rlplug.contracts.transition import Transition, Transitions
from rlplug.spaces.masks import legal_swap


def guard_method(cls: type, name: str, guard: Callable[..., Any]) -> None:
    """Make calls of `cls`'s method go through `guard(agent, method, *arguments)`. Those by `super()` do not."""
    method: Any = inspect.getattr_static(cls, name, None)
    is_written = isinstance(method, FunctionType) and not getattr(method, "__isabstractmethod__", False)
    if not is_written or hasattr(method, "unguarded"):
        return

    @wraps(method)
    def guarded(agent: Any, *arguments: Any, **named: Any) -> Any:
        if getattr(type(agent), name) is guarded:
            return guard(agent, method, *arguments, **named)
        return method(agent, *arguments, **named)

    guarded.unguarded = method  # type: ignore[attr-defined]
    setattr(cls, name, guarded)


def unguarded(method: Any) -> Any:
    """Return a bound method as its author wrote it, for a caller whose arguments the monitor has checked."""
    written = getattr(method, "unguarded", None)
    return MethodType(written, method.__self__) if written else method


def unswapped(policy: Policy) -> Policy:
    """Return `policy` without its swap of illegal actions, so that a monitor swaps and counts them instead."""
    if isinstance(policy, PolicyWithMemory):
        policy.choose = unswapped(policy.choose)
        return policy
    return policy.choose if isinstance(policy, _KeptLegal) else unguarded(policy)


def needs_swap(agent: Any) -> bool:
    """Return whether the agent may choose an action that its task's mask forbids."""
    return agent.task.masked and (not agent.uses_masks or agent._may_ignore_masks)


def with_checked_obs(agent: Any, method: Any, obs: Any, *more: Any, **named: Any) -> Any:
    return method(agent, agent.task.checked(obs), *more, **named)


def checked_act(agent: Any, method: Any, obs: Any, mask: Any = None, *more: Any, **named: Any) -> Any:
    task = agent.task
    if needs_swap(agent):
        return _KeptLegal(task, lambda obs, legal: method(agent, obs, legal, *more, **named))(obs, mask)
    obs = task.checked(obs)
    if mask is not None and task.actions.is_factored:  # it may be in another form than in training
        mask = task.mask_for(obs, mask)
    return method(agent, obs, mask, *more, **named)


def complete_policy(agent: Any, method: Any, *arguments: Any, **named: Any) -> Policy | None:
    """Add the swap of illegal actions and the task's memory to a policy, where it needs them."""
    policy = method(agent, *arguments, **named)
    if policy is None or isinstance(policy, PolicyWithMemory):
        return policy
    if needs_swap(agent):
        policy = _KeptLegal(agent.task, unswapped(policy))
    return PolicyWithMemory(agent.task, policy) if agent.task.memory else policy


def observed_by_strategy(agent: Any, method: Any, transition: Transition) -> None:
    if (explorer := agent.task.explorer) and explorer.watches:
        explorer.observe(transition)
    method(agent, transition)


def arrays_observed_by_strategy(agent: Any, method: Any, transitions: Transitions) -> None:
    if (explorer := agent.task.explorer) and explorer.watches:
        explorer.observe_arrays(transitions)
    method(agent, transitions)


class _KeptLegal:
    """A policy whose illegal choices are swapped as the monitor swaps them."""

    def __init__(self, task: Task, choose: Policy) -> None:
        self._task, self.choose = task, choose

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        task = self._task
        obs = task.checked(obs)
        legal = task.mask_for(obs, mask)
        action = task.checked_action(self.choose(obs, legal), legal)
        swap = None if legal is None else legal_swap(task.actions, action, legal)
        return action if swap is None else swap
