"""ppo's gradients against autograd, and what it learns on each kind of action."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlplug
from helpers import Scripted, quick, same_agents
from rlplug import RlplugError, Task, nn
from rlplug.kernels import new_rng
from rlplug_ppo.agent import clipped_loss, squared_error
from rlplug_ppo.distribution import Distribution


def action_space(sizes, n_numbers):
    parts = [spaces.MultiDiscrete(sizes)] * bool(sizes) + [spaces.Box(2, 6, (n_numbers,))] * bool(n_numbers)
    return spaces.Tuple(parts)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.integers(1, 5), max_size=3),
    n_numbers=st.integers(0, 3),
    masked=st.booleans(),
    standardise=st.booleans(),
    ent_coef=st.sampled_from([0.0, 0.3]),
    seed=st.integers(0, 1000),
)
def test_the_actors_gradient_is_autograds(sizes, n_numbers, masked, standardise, ent_coef, seed):
    n_numbers, masked = n_numbers or int(not sizes), masked and bool(sizes)
    rng, n, n_levels = np.random.default_rng(seed), 12, sum(sizes)
    task = Task(
        spaces.Discrete(1),
        action_space(sizes, n_numbers),
        mask_source="entries in method" if masked else None,
    )
    policy = Distribution(task, 0.0)
    policy.log_std.value[:] = rng.normal(0, 0.5, n_numbers)
    outputs = rng.normal(size=(n, policy.n_outputs)).astype(np.float32)
    flags = rng.random((n, n_levels)) < (0.6 if masked else 2)
    flags[:, task.actions.offsets[:-1]] = True
    by_entry = masked and task.actions.count != n_levels
    masks = [row if by_entry else task.actions.action_flags(row) if masked else None for row in flags]
    drawn = np.array([policy.draw(outputs, row, masks[row], new_rng(rng))[1] for row in range(n)])
    rows = rng.permutation(n)
    draws, advantages = np.empty_like(drawn), rng.normal(size=n)
    draws[rows] = drawn

    given_outputs = torch.tensor(outputs, dtype=torch.float64, requires_grad=True)
    log_std = torch.tensor(policy.log_std.value, dtype=torch.float64, requires_grad=True)
    gaussian = torch.distributions.Normal(given_outputs[:, n_levels:], log_std.exp(), validate_args=False)
    true_log_p = gaussian.log_prob(torch.tensor(drawn[:, len(sizes) :][:, :n_numbers])).sum(1)
    true_entropy = gaussian.entropy().sum(1)
    for entry, logits in enumerate(
        given_outputs[:, :n_levels].masked_fill(torch.tensor(~flags), -1e9).split(sizes, 1) if sizes else []
    ):
        softmax = torch.distributions.Categorical(logits=logits)
        true_log_p = true_log_p + softmax.log_prob(torch.tensor(drawn[:, entry]))
        true_entropy = true_entropy + softmax.entropy()
    old = np.empty(n)
    old[rows] = true_log_p.detach().numpy() + rng.normal(0, 0.3, n)
    ratio, gain = (true_log_p - torch.tensor(old[rows])).exp(), torch.tensor(advantages[rows])
    gain = (gain - gain.mean()) / (gain.std() + 1e-8) if standardise else gain
    (
        -torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean() - ent_coef * true_entropy.mean()
    ).backward()

    log_p, entropy = policy.evaluate(outputs, draws, rows)
    by_log_p = np.empty(n)
    _, clipped = clipped_loss.call(log_p, old, advantages, rows, 0.2, standardise, by_log_p)
    assert np.allclose(log_p, true_log_p.detach(), atol=1e-4)
    assert entropy == pytest.approx(true_entropy.mean().item(), abs=1e-4)
    assert clipped == pytest.approx(((ratio - 1).abs() > 0.2).double().mean().item())
    by_outputs = policy.backward(by_log_p, -ent_coef, draws, rows)
    assert np.allclose(by_outputs, given_outputs.grad, atol=1e-5)
    if n_numbers:
        assert np.allclose(policy.log_std.gradient, log_std.grad, atol=1e-4)


def test_the_critics_gradient_is_autograds():
    rng = np.random.default_rng(0)
    values, targets, rows = (
        rng.normal(size=(5, 1)).astype(np.float32),
        rng.normal(size=9),
        rng.permutation(9)[:5],
    )
    given_values = torch.tensor(values, requires_grad=True)
    loss = ((given_values[:, 0] - torch.tensor(targets[rows])) ** 2).mean()
    (0.7 * loss).backward()
    assert squared_error.call(values, targets, rows, 0.7, values) == pytest.approx(loss.item())
    assert np.allclose(values, given_values.grad)


def test_draws_come_as_often_as_the_distribution_says():
    policy = Distribution(Task(spaces.Discrete(1), action_space([4], 1)), np.log(0.25))
    outputs = np.array([[*np.log([1, 2, 3, 5]), 0.1]], np.float32)
    rng, mask = new_rng(np.random.default_rng(0)), np.array([True, True, False, True])
    levels, amounts = zip(*(policy.draw(outputs, 0, mask, rng)[0] for _ in range(8000)))
    assert np.allclose(np.bincount(np.ravel(levels)) / 8000, [1 / 8, 2 / 8, 0, 5 / 8], atol=0.02)
    assert (np.mean(amounts), np.std(amounts)) == pytest.approx((4.2, 0.5), abs=0.02)


class Guess(gymnasium.Env):
    """One step, which pays `pay(obs, action)`."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, actions, pay, mask=None):
        self.action_space, self.pay, self.info = actions, pay, {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.obs, self.info

    def step(self, action):
        return self.obs, float(self.pay(self.obs, action)), True, False, self.info


def test_it_learns_a_choice_and_an_amount():
    def pay(obs, action):
        return (action["valve"] == 5 + (obs[0] > 0)) - abs(action["degrees"][0] - (22 + 3 * obs[1]))

    env = Guess(spaces.Dict(valve=spaces.Discrete(3, start=5), degrees=spaces.Box(18, 26, (1,))), pay)
    assert rlplug.train(env=env, agent="ppo", steps=20_000).summary["mean_return"] > 0.8


def test_it_learns_more_switches_than_could_be_listed():
    wanted = np.arange(70) % 3 == 0
    env = Guess(spaces.MultiBinary(70), lambda obs, action: (action == wanted).sum())
    assert rlplug.train(env=env, agent="ppo", steps=6000, eval_episodes=5).summary["mean_return"] > 69


def test_a_mask_that_ties_entries_together_is_never_broken():
    env = Guess(
        spaces.MultiDiscrete([4, 4]),
        lambda obs, action: 2 * action[0] + action[1],
        ~np.eye(4, dtype=bool).ravel(),
    )
    summary = rlplug.train(env=env, agent="ppo", steps=3000).summary
    assert (summary["swapped_actions"], summary["mean_return"]) == (0, 8)


def test_a_rare_prize_counts_in_full():
    def lottery(env, action):
        return {"reward": 200.0 * (env.np_random.random() < 0.02) if action else 1.0}

    run = rlplug.train(env=Scripted(length=1, script=lottery), agent="ppo", steps=20_000, eval_episodes=0)
    assert [*map(run.agent.act, range(3))] == [1, 1, 1]


def test_target_kl_cuts_the_epochs_short():
    def updates(**options):
        agent = {"name": "ppo", "n_steps": 64, "batch_size": 32, "learning_rate": 0.01, **options}
        return rlplug.train(env="CartPole-v1", agent=agent, steps=256, eval_episodes=0).summary["updates"]

    assert 4 <= updates(target_kl=1e-4) < 20 < updates() == 4 * 10 * 2


def test_it_learns_in_a_users_loop_from_actions_that_it_did_not_draw():
    env = Guess(spaces.Discrete(3), lambda obs, action: action == 2)
    agent = rlplug.make_agent("ppo", env, steps=600)
    for step in range(600):
        obs, action = env.reset(seed=step)[0], step % 3
        agent.observe(
            rlplug.Transition(
                obs=obs,
                action=action,
                action_index=action,
                reward=env.step(action)[1],
                next_obs=obs,
                terminated=True,
                truncated=False,
            )
        )
    assert agent.act(obs) == 2


def test_a_users_loop_may_play_another_action_than_the_latest_draw():
    agent = rlplug.make_agent("ppo", Scripted(actions=spaces.Discrete(50)))
    played = [agent.explore(0), agent.explore(1)]
    for number, action in enumerate(played):
        agent.observe(
            rlplug.Transition(
                obs=number,
                action=action,
                action_index=action,
                reward=0,
                next_obs=0,
                terminated=True,
                truncated=False,
            )
        )
    assert played[0] != played[1]
    assert agent.rollout.actions().ravel().tolist() == played


@pytest.mark.parametrize("name", ["ppo", "sac"])
@pytest.mark.parametrize("n_envs", [1, 3])
def test_a_resumed_run_ends_with_the_same_bits(name, n_envs):
    settings = {"env": {"name": "Pendulum-v1", "max_episode_steps": 25}, "steps": 600, "eval_episodes": 0}
    settings["agent"] = quick(
        name,
        n_envs=n_envs,
        learning_rate=1e-3,
        **{"learning_starts": 330} if name == "sac" else {},
    )
    whole = rlplug.train(**settings)
    rlplug.train(**settings | {"steps": 300}, out="run")
    assert same_agents(whole, rlplug.resume("run", steps=600))


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("ppo", {"gae_lambda": 2}, "gae_lambda"),
        ("ppo", {"n_epoch": 3}, "n_epochs"),
        ("ppo", {"clip_range": 0}, "clip_range"),
        ("ppo", {"n_steps": 2**20, "n_envs": 1024}, "rollout"),
        ("ppo", {"learning_rate": 1e6, "max_grad_norm": None}, "diverged.*learning_rate"),
        ("sac", {"ent_coef": "automatic"}, "auto_0.1"),
        ("sac", {"ent_coef": "auto_0"}, "auto_0.1"),
        ("sac", {"target_entropy": 5}, "target_entropy"),
        ("sac", {"learning_rate": 1e6}, "diverged.*learning_rate"),
    ],
)
def test_nonsense_and_divergence_are_named(name, options, complaint):
    with pytest.raises(RlplugError, match=complaint):
        rlplug.train(env="Pendulum-v1", agent={"name": name, **options}, steps=3000, eval_episodes=0)


def test_it_stays_evenly_random_until_something_happens():
    env = Scripted(spaces.Box(-1, 1, (4,)), spaces.Discrete(3), 10**6, lambda env, action: {"reward": -1.0})
    limit = [{"name": "TimeLimit", "max_episode_steps": 50}]
    run = rlplug.train(env=env, wrappers=limit, agent="ppo", steps=3000, eval_episodes=0)
    entropies = [row["entropy"] for row in run.metrics if row["entropy"] is not None]
    assert min(entropies) == pytest.approx(np.log(3), abs=0.005)


def test_a_rollout_within_an_episode_that_pays_at_its_end_is_not_uneventful():
    task = rlplug.Task(spaces.Discrete(3), spaces.Discrete(2))
    rollout, step = nn.Rollout(task, 4, gamma=0.9), {"action": 0, "action_index": 0, "terminated": False}
    rollout.add(rlplug.Transition(obs=0, next_obs=1, reward=0.0, truncated=False, **step))
    assert not rollout.is_uneventful()
    rollout.add(rlplug.Transition(obs=1, next_obs=2, reward=0.0, truncated=True, **step))
    assert rollout.is_uneventful()
    rollout.add(rlplug.Transition(obs=0, next_obs=1, reward=1.0, truncated=False, **step))
    assert not rollout.is_uneventful()
