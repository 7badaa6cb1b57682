"""An agent inherits the defaults of the mixins, and the core's rules hold for each of its policies."""

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted


class Stubborn(rlplug.StepAgent):
    """It ignores masks, and always chooses the action that the environment below forbids."""

    def act(self, obs, mask=None):
        return 0

    def policy(self, rng):
        return lambda obs, mask=None: 0

    sampling_policy = policy

    def observe(self, transition):
        pass


def masked_env():
    env = Scripted(spaces.Box(0, 1, (1,)), spaces.Discrete(3))
    env.action_masks = lambda: np.array([False, False, True])
    return env


@pytest.mark.parametrize("memory", [False, True])
@pytest.mark.parametrize("method", ["policy", "sampling_policy"])
def test_an_authors_own_policy_is_kept_legal(method, memory):
    agent = rlplug.train(env=masked_env, agent=Stubborn, steps=2, eval_episodes=0, memory=memory).agent
    policy = getattr(agent, method)(np.random.default_rng(0))
    assert policy(np.float32([0.5]), [False, False, True]) == 2


def test_the_defaults_can_be_called_through_super():
    class Extended(Stubborn):
        search_space = {**rlplug.Agent.search_space, "gamma": [0.9]}

        @classmethod
        def default_budget(cls, task, strategy):
            return super().default_budget(task, strategy) // 10_000

        def take_over(self, state):
            super().take_over({"count": state["count"] + 1})

        def state_dict(self):
            return {"count": 1}

        def load_state_dict(self, state):
            self.count = state["count"]

    source = rlplug.train(env=masked_env, agent=Extended, eval_episodes=0)
    assert source.steps == 10
    assert rlplug.train(env=masked_env, agent=Extended, init=source, eval_episodes=0).agent.count == 2


@pytest.mark.parametrize(
    ("name", "protocols"),
    [
        ("tabular-q", {rlplug.Tabular, rlplug.Imitator, rlplug.Exportable, rlplug.Migratable}),
        ("dqn", {rlplug.Imitator, rlplug.Migratable}),
        ("random", set()),
    ],
)
def test_a_protocol_tells_what_an_agent_can_do(name, protocols):
    agent = rlplug.make_agent(name, "FrozenLake-v1")
    known = rlplug.Tabular, rlplug.Imitator, rlplug.Exportable, rlplug.Migratable
    assert {protocol for protocol in known if isinstance(agent, protocol)} == protocols
