"""`sampling_policy`: it draws as the agent would explore, and changes nothing."""

import copy

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces

import rlplug
from helpers import STRATEGIES, Scripted, quick
from rlplug.authoring.sameness import same
from rlplug.runs.checkpoint import agent_state
from rlplug.seeding import global_states
from rlplug_sb3 import from_sb3


def draws(agent, count, obs=0, mask=None, seed=0):
    policy = agent.sampling_policy(np.random.default_rng(seed))
    return np.array([policy(obs, mask) for _ in range(count)])


def test_a_q_agent_draws_by_its_strategy_at_the_present_step():
    env = Scripted(spaces.Discrete(1), spaces.Discrete(3), mask=[1, 1, 0])
    table = {"name": "tabular-q", "initial_q": [[0, np.log(3), 9]], "learning_rate": 0}
    falling = {"name": "softmax", "temperature": {"start": 100, "end": 1}}
    agent = rlplug.train(env=env, agent=table, exploration=falling, steps=50).agent
    assert np.bincount(draws(agent, 4000), minlength=3) / 4000 == pytest.approx([0.25, 0.75, 0], abs=0.025)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", ["tabular-q", "dqn", "sb3-dqn"])
def test_sampling_by_a_strategy_changes_nothing(name, strategy):
    env = Scripted(spaces.Discrete(500), spaces.Discrete(3))
    agent = rlplug.train(env=env, agent=quick(name), exploration=strategy, steps=48, eval_episodes=0).agent
    before = copy.deepcopy([agent_state(agent), global_states()])
    assert same(*([draws(agent, 3, obs) for obs in range(20)] for _ in range(2)))
    assert same(before, [agent_state(agent), global_states()])


def test_sb3s_own_epsilon_is_that_of_the_step_also_after_loading():
    options = quick("sb3-dqn", exploration_fraction=1, exploration_final_eps=0.6)
    rlplug.train(env=Scripted(), agent=options, steps=64, out="run")
    agent = rlplug.load("run").agent
    assert (draws(agent, 1500) != agent.act(0)).mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("name", ["sb3-ppo", "sb3-maskable-ppo", "sb3-recurrent-ppo", "from_sb3"])
def test_a_policy_gradient_agent_draws_from_its_distribution(name):
    mask = [1, 0, 1] if "maskable" in name else None
    env = Scripted(actions=spaces.Discrete(3), mask=mask)
    if name == "from_sb3":
        agent = from_sb3(sb3_contrib.MaskablePPO("MlpPolicy", env))
    else:
        agent = rlplug.make_agent(quick(name), env)
    head = agent.model.policy.action_net
    head.weight.data[:], head.bias.data[:] = 0, torch.tensor([0.1, 0.6, 0.3]).log()
    before = global_states()
    expected = [0.25, 0, 0.75] if mask else [0.1, 0.6, 0.3]
    assert np.bincount(draws(agent, 800, mask=mask), minlength=3) / 800 == pytest.approx(expected, abs=0.05)
    assert same(draws(agent, 20, mask=mask), draws(agent, 20, mask=mask))
    assert same(before, global_states())


@pytest.mark.parametrize("name", ["sb3-ppo", "sb3-sac"])
def test_sampling_leaves_state_dependent_noise_as_training_holds_it(name):
    env = Scripted(spaces.Box(0, 1, (2,)), spaces.Box(-1, 1, (1,)))
    agent = rlplug.make_agent(quick(name, use_sde=True), env)
    obs = np.float32([0.3, 0.9])
    held = agent.model.predict(obs, deterministic=False)[0]
    assert len(np.unique(draws(agent, 20, obs))) > 3
    assert agent.model.predict(obs, deterministic=False)[0] == held


def test_a_deterministic_actor_has_nothing_to_sample():
    assert rlplug.make_agent("sb3-td3", "Pendulum-v1").sampling_policy(np.random.default_rng(0)) is None
    model = sb3.TD3("MlpPolicy", "Pendulum-v1", buffer_size=1)
    assert from_sb3(model).sampling_policy(np.random.default_rng(0)) is None
