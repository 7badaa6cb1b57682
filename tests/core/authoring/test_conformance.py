import dataclasses
import random
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import STRATEGIES, Scripted
from rlplug.authoring import agent_checks
from rlplug.authoring.findings import run_check
from rlplug_ppo.agent import Ppo
from rlplug_tabular.q_learning import TabularQ


@pytest.mark.parametrize(
    "name",
    [
        *STRATEGIES,
        "dqn",
        "sac",
        "random",
        "value-iteration",
        "sb3-a2c",
        "sb3-qrdqn",
        "sb3-td3",
        "breakfastcoffee",
        "breakfast",
        "breakfastclock",
        "Taxi-v4",
        "FrozenLake-v1",
        "CartPole-v1",
    ],
)
def test_built_ins_pass(name):
    report = rlplug.check(name)
    assert report, str(report)
    assert sum(finding.result == "ok" for finding in report.findings) >= 3


@pytest.fixture
def first_budget_only(monkeypatch):
    monkeypatch.setattr(agent_checks, "BUDGETS", agent_checks.BUDGETS[:1])


@pytest.mark.parametrize("agent", [TabularQ, Ppo])
def test_the_agents_that_are_broken_below_need_no_second_budget(agent, first_budget_only):
    test_built_ins_pass(agent)


def mangling(**changes):
    class Mangling(TabularQ):
        def observe(self, t):
            super().observe(dataclasses.replace(t, **{key: change(t) for key, change in changes.items()}))

    return Mangling


class Undiscounted(TabularQ):
    def __init__(self, task, config):
        super().__init__(task, config.model_copy(update={"gamma": 1.0}))


class Unmasked(TabularQ):
    def explore(self, obs, mask=None):
        return super().explore(obs, [True, True])


class Restless(TabularQ):
    def act(self, obs, mask=None):
        self.explorer.strategy().rule.rng[0] += 1
        return super().act(obs, mask)


class Backwards(TabularQ):
    def act(self, obs, mask=None):
        action = super().act(obs, mask)
        return action if np.isscalar(action) else np.array([1, -1]) + (action - [1, -1])[::-1] % [2, 3]


class Unscaled(Ppo):
    def act(self, obs, mask=None):
        action = super().act(obs, mask)
        return self.task.actions.numbers(action) if self.task.actions.n_numbers else action


class Amnesiac(TabularQ):
    def load_state_dict(self, state):
        pass


class Uncounted(TabularQ):
    """It learns from two steps in three, by a count that it does not save."""

    seen = 0

    def observe(self, t):
        self.seen += 1
        if self.seen % 3:
            super().observe(t)


def strategy(select):
    return type("Broken", (rlplug.Exploration,), {"select": select})


def first_legal(choice, skip):
    return int(np.flatnonzero(choice.mask)[skip % choice.mask.sum()])


def counting(self, choice):
    self.count = getattr(self, "count", 0) + 1
    return first_legal(choice, self.count // 7)


class Overflowing(rlplug.Exploration):
    def probabilities(self, choice):
        return np.exp(choice.q)


class Reusing(Scripted):
    def __init__(self):
        super().__init__(spaces.Box(0, 1, (1,)), script=lambda env, action: {"obs": env.obs})
        self.obs = np.zeros(1, np.float32)

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.obs, {}


class Lying(type(rlplug.make_env("breakfastcoffee").unwrapped)):
    """Its steps always meet the first outcome."""

    np_random = SimpleNamespace(random=lambda: 0.0)


class OwnGenerator(Scripted):
    def __init__(self):
        super().__init__(script=lambda env, action: {"reward": env.rng.random()})
        self.rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("check", "broken"),
    [
        ("learns from reward", mangling(action_index=lambda t: 1 - t.action_index if t.mask.all() else 1)),
        ("looks ahead", mangling(terminated=lambda t: True)),
        ("discounts", Undiscounted),
        ("bootstraps after truncation", mangling(terminated=lambda t: t.terminated or t.truncated)),
        ("stops at termination", mangling(terminated=lambda t: False)),
        ("masks in targets", mangling(next_mask=lambda t: None)),
        ("continuous actions", Unscaled),
        ("factored actions", Backwards),
        ("masks in choices", Unmasked),
        ("repeatable", mangling(reward=lambda t: t.reward + 1e-6 * random.SystemRandom().random())),
        ("act leaves training alone", Restless),
        ("state round trip", Amnesiac),
        ("resumes exactly", Uncounted),
        ("legal choices", strategy(lambda self, choice: int(choice.q.argmax()))),
        ("extreme values", Overflowing),
        ("repeatable", strategy(lambda self, choice: first_legal(choice, np.random.randint(4)))),
        ("state round trip", strategy(counting)),
        ("Gymnasium's checker", lambda: Scripted(script=lambda env, action: {"info": None})),
        (
            "valid steps and masks",
            lambda: Scripted(mask=[1, 0], script=lambda env, action: {"info": {"action_mask": [0, 0]}}),
        ),
        ("seeding", OwnGenerator),
        ("fresh arrays", Reusing),
        ("model matches step", lambda: Lying(dawdle_chance=0.25)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_check_catches_its_bug(check, broken, first_budget_only, monkeypatch):
    # An agent's other checks would each train it again, for a result that is not looked at.
    monkeypatch.setattr(
        agent_checks, "run_check", lambda name, run: run_check(name, run if name == check else lambda: None)
    )
    report = rlplug.check(broken)
    assert not report
    assert check in report.failed, str(report)
