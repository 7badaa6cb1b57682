"""sac's gradients against autograd, and its optimum against one worked out by Riccati's equation."""

import copy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.linalg import solve_discrete_are
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution

import rlplug
from helpers import Scripted
from rlplug import RlplugError


class Twin:
    """A network with one hidden layer, in torch."""

    def __init__(self, network):
        self.w = {name: torch.tensor(w, requires_grad=True) for name, w in network.weights().items()}

    def __call__(self, *inputs):
        hidden = (torch.cat([*map(torch.as_tensor, inputs)], 1) @ self.w["weight0"] + self.w["bias0"]).relu()
        self.outputs = hidden @ self.w["weight1"] + self.w["bias1"]
        self.outputs.retain_grad()
        return self.outputs


def drawn(outputs, rng):
    mean, log_std = outputs.chunk(2, 1)
    before = mean + log_std.exp() * torch.tensor(rng.standard_normal(mean.shape, np.float32))
    policy = SquashedDiagGaussianDistribution(mean.shape[1]).proba_distribution(mean, log_std)
    return before.tanh(), policy.log_prob(before.tanh(), before)


@pytest.mark.parametrize("pessimism", [1.0, 0.0, 0.4])
@pytest.mark.parametrize("size", [1, 3])
def test_each_gradient_is_autograds(size, pessimism, monkeypatch):
    env = Scripted(
        spaces.Box(-1, 1, (4,)), spaces.Box(-3, 5, (size,)), script=lambda env, action: {"reward": action[0]}
    )
    options = {
        "net_arch": [8],
        "layer_norm": False,
        "normalize": False,
        "pessimism": pessimism,
        "learning_starts": 50,
    }
    agent = rlplug.train(env=env, agent={"name": "sac", **options}, steps=100, eval_episodes=0).agent
    batch, alpha, rng = agent.replay.sample(16), 0.3, copy.deepcopy(agent.rng)
    given = {}
    for network in (agent.actor, *agent.critics):

        def noting(gradient, network=network, backward=network.backward, **named):
            given[network] = gradient.copy()
            return backward(gradient, **named)

        monkeypatch.setattr(network, "backward", noting)

    def judged(twins, *inputs):
        first, second = (twin(*inputs)[:, 0] for twin in twins)
        return pessimism * torch.min(first, second) + (1 - pessimism) * (first + second) / 2

    actor, critics = Twin(agent.actor), [*map(Twin, agent.critics)]
    action, log_p = drawn(actor(batch.next_obs.numbers), rng)
    later = judged(map(Twin, agent.target_critics), batch.next_obs.numbers, action) - alpha * log_p
    targets = torch.tensor(batch.reward) + torch.tensor(batch.discount) * later.detach()
    loss = sum(
        0.5 * ((critic(batch.obs.numbers, batch.action)[:, 0] - targets) ** 2).mean() for critic in critics
    )
    loss.backward()
    assert agent.critic_gradients(batch, alpha) == pytest.approx(loss.item(), rel=1e-4)
    for network, twin in zip(agent.critics, critics):
        assert np.allclose(given[network], twin.outputs.grad, atol=1e-5)

    action, log_p = drawn(actor(batch.obs.numbers), rng)
    q = judged(critics, batch.obs.numbers, action)
    caution = 1.5 * (1 - 100 / 150)
    (alpha * log_p - q + caution * (actor.outputs[:, :size] ** 2).sum(1)).mean().backward()
    assert agent.actor_gradient(batch, alpha) == pytest.approx(
        (q.mean().item(), -log_p.mean().item()), abs=1e-3
    )
    assert np.allclose(given[agent.actor], actor.outputs.grad, atol=1e-4)


class Cart(gymnasium.Env):
    """x′ = A x + B u, at a cost of x·x + u·u."""

    A, B = np.array([[0.9, 0.3], [0, 0.9]]), np.array([[0], [0.5]])
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 2)
        return self.x, {}

    def step(self, u):
        cost, self.x = self.x @ self.x + u @ u, self.A @ self.x + self.B @ u
        return self.x, -cost, False, False, {}


def test_it_recovers_the_optimum_of_a_linear_quadratic_problem():
    gamma, a, b = 0.9, Cart.A, Cart.B
    cost = solve_discrete_are(gamma**0.5 * a, gamma**0.5 * b, np.eye(2), np.eye(1))
    env = gymnasium.wrappers.TimeLimit(Cart(), 10)
    agent = rlplug.train(env=env, agent="sac", gamma=gamma, steps=10_000, eval_episodes=0).agent
    paid = least = 0
    for x in np.random.default_rng(0).uniform(-1, 1, (30, 2)):
        least += x @ cost @ x
        for step in range(60):
            u = agent.act(x)
            paid, x = paid + gamma**step * (x @ x + u @ u), a @ x + b @ u
    assert 1 <= paid / least < 1.03  # doing nothing would cost 2.6 times the least


def test_its_entropy_settles_at_the_target():
    env = Scripted(
        actions=spaces.Box(0, 10, (2,)),
        length=1,
        script=lambda env, action: {"reward": -((action - 6) ** 2).sum()},
    )
    agent = {"name": "sac", "net_arch": [16], "batch_size": 32, "target_entropy": -1.5, "learning_rate": 0.01}
    policy = rlplug.train(env=env, agent=agent, steps=5000, eval_episodes=0).agent.sampling_policy(
        np.random.default_rng(0)
    )
    numbers = np.array([policy(0) for _ in range(1000)]) / 5 - 1
    assert np.log(np.sqrt(2 * np.pi * np.e) * numbers.std(axis=0)).sum() == pytest.approx(-1.5, abs=0.4)


def test_choices_are_refused_with_the_agent_that_takes_them():
    actions = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])
    with pytest.raises(RlplugError, match="needs continuous actions.*\nAgents that can: ppo"):
        rlplug.train(env=Scripted(actions=actions), agent="sac")


def test_no_return_of_several_steps_includes_an_action_of_the_wide_exploration():
    env = Scripted(actions=spaces.Box(-1, 1, (1,)), length=10**6, script=lambda env, action: {"reward": 1.0})
    agent = {"name": "sac", "net_arch": [8], "learning_starts": 99, "one_step_until": 40}
    replay = rlplug.train(env=env, agent=agent, gamma=0.5, steps=60, eval_episodes=0).agent.replay
    assert replay.take(range(50)).reward.tolist() == [1] * 39 + [1.75] * 11
