import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlplug
from helpers import ROOT, Scripted, quick
from rlplug import RlplugError, Transition
from rlplug.authoring.sameness import same
from rlplug_dqn.agent import loss_gradient
from rlplug_dqn.replay import new_batch

ONE_STATE = {"observations": spaces.Discrete(1), "length": 10**9}


def test_cartpole_is_learned_on_the_compiled_path():
    summary = rlplug.train(env="CartPole-v1", agent="dqn").summary
    assert summary["backend"] == "compiled"
    assert summary["mean_return"] >= 400


@pytest.mark.parametrize(
    ("huber", "double", "dueling", "masked"), list(itertools.product([False, True], repeat=4))
)
def test_every_combination_of_options_gives_autograds_gradient(huber, double, dueling, masked):
    rng, rows = np.random.default_rng(0), np.arange(16)
    outputs, values, online = (rng.normal(0, 2, (16, 4 + dueling)).astype(np.float32) for _ in range(3))
    masks = (
        rng.permuted(np.tile([True, True, False, False], (16, 1)), axis=1)
        if masked
        else np.zeros((16, 0), bool)
    )
    action, reward, weight = rng.integers(4, size=16), rng.normal(size=16), rng.random(16)
    discount = rng.choice([0, 0.9, 0.81], 16)
    gradient, errors, choices = np.zeros_like(outputs), np.zeros(16), online if double else values
    loss_gradient(
        outputs,
        values,
        choices,
        masks,
        action,
        reward,
        rows,
        discount,
        weight,
        2.0,
        huber,
        np.zeros(4),
        gradient,
        errors,
    )

    def q(x):
        return x[:, 4:] + x[:, :4] - x[:, :4].mean(1, keepdim=True) if dueling else x

    leaf = torch.tensor(outputs, requires_grad=True)
    best = q(torch.tensor(choices)).masked_fill(~torch.tensor(masks if masked else True), -np.inf).argmax(1)
    target = torch.tensor(reward) / 2 + torch.tensor(discount) * q(torch.tensor(values))[rows, best]
    loss = torch.nn.functional.huber_loss if huber else torch.nn.functional.mse_loss
    (loss(q(leaf)[rows, action].double(), target, reduction="none") * torch.tensor(weight)).mean().backward()
    assert gradient == pytest.approx(leaf.grad.numpy(), abs=1e-6)


@pytest.mark.parametrize(
    "option",
    [
        {"loss": "huber"},
        {"double": False},
        {"prioritized": False},
        {"n_steps": 1},
        {"tau": 1},
        {"target_network": False},
        {"normalize": False},
        {"scale_rewards": False},
        {"max_grad_norm": 0.01},
        {"priority_correction": 0},
        {"gradient_steps": -1},
        {"layer_norm": False},
        {"dueling": False},
    ],
    ids=str,
)
def test_each_option_has_an_effect_beside_the_others(option):
    def q_values(**options):
        env = Scripted(
            spaces.Box(0, 5, (2,)),
            spaces.Discrete(3),
            mask=[1, 0, 1],
            script=lambda env, action: {"reward": env.np_random.normal(0, 9)},
        )
        agent = quick("dqn", **{"prioritized": True, "dueling": True, "layer_norm": True, **options})
        return rlplug.train(env=env, agent=agent, steps=300, eval_episodes=0).agent.q_values(np.ones(2))

    assert not same(q_values(), q_values(**option))


@pytest.mark.parametrize(
    "agent", [{"name": "dqn", "n_steps": 1}, {"name": "dqn", "n_steps": 3}, {"name": "tabular-q"}]
)
@pytest.mark.parametrize(("terminated", "expected"), [(False, 10), (True, 1)])
def test_truncation_bootstraps_and_termination_wins(agent, terminated, expected):
    def script(env, action):
        ends = env.age == (1 if terminated else 5)
        return {"reward": 1.0, "truncated": ends, "terminated": ends and terminated}

    run = rlplug.train(env=Scripted(**ONE_STATE, script=script), agent=agent, gamma=0.9, steps=12_000)
    assert run.agent.q_values(0).max() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("agent", ["dqn", "tabular-q"])
def test_targets_skip_an_action_that_is_never_legal(agent):
    def script(env, action):
        ends = env.np_random.random() < 0.5
        return {"reward": -1.0, "terminated": ends, "info": {"action_mask": np.array([not ends, False])}}

    options = {"name": agent} | ({"n_steps": 1} if agent == "dqn" else {})
    run = rlplug.train(
        env=Scripted(**ONE_STATE, script=script, mask=[1, 0]), agent=options, gamma=0.9, steps=8000
    )
    assert run.agent.q_values(0)[0] == pytest.approx(-1 / (1 - 0.45), abs=0.12)


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize("buffer_size", [1, 17, 1000])
def test_no_transition_crosses_episodes_or_copies(buffer_size, prioritized):
    numbers = itertools.count()

    class Counter(Scripted):
        def reset(self, **arguments):
            self.episode, self.age = next(numbers), 0
            return [self.episode, 0], {}

        def step(self, action):
            self.age += 1
            ends = self.age == 3
            return [self.episode, self.age], 10.0**self.age, ends and self.episode % 2 == 0, ends, {}

    options = quick("dqn", n_envs=4, n_steps=2, buffer_size=buffer_size, prioritized=prioritized)
    run = rlplug.train(
        env=lambda: Counter(spaces.Box(0, 1e4, (2,))), agent=options, steps=203, eval_episodes=0
    )
    replay, batch = run.agent.replay, new_batch(2000)
    replay.sample(batch, 2, 0.5, 1.0)
    now, later = (replay.observations.inputs(slots).numbers for slots in (batch.slot, batch.next_slot))
    for (episode, age), (later_episode, later_age), reward, discount in zip(
        now, later, batch.reward, batch.discount
    ):
        taken = 3 - age if discount == 0 else later_age - age
        assert episode == later_episode
        assert taken in (1, 2)
        assert discount == (0 if episode % 2 == 0 and age + taken == 3 else 0.5**taken)
        assert reward == sum(0.5**k * 10.0 ** (age + 1 + k) for k in range(int(taken)))


def test_priorities_set_how_often_and_how_heavily_a_transition_counts():
    replay = rlplug.make_agent({"name": "dqn", "prioritized": True}, Scripted()).replay
    for _ in range(3):
        replay.add(
            Transition(
                obs=0, action=0, action_index=0, reward=0.0, next_obs=0, terminated=True, truncated=False
            )
        )
    replay.reprioritize(replay.take([0, 1, 2], 1, 1.0), np.array([1.0, -4.0, 25.0]), 0.5)
    batch = new_batch(8000)
    replay.sample(batch, 1, 1.0, 1.0)
    assert np.bincount(batch.slot) / 8000 == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.002)
    assert [batch.weight[batch.slot == slot][0] for slot in range(3)] == pytest.approx(
        [1, 1 / 2, 1 / 5], abs=0.002
    )


def test_warm_up_fits_the_budget_and_a_run_without_updates_says_so():
    assert rlplug.train(env="CartPole-v1", agent="dqn", steps=500).summary["updates"] == (500 - 48) // 4
    for options, steps in (({"learning_starts": 1000}, 500), ({}, 1)):
        assert (
            "no update"
            in rlplug.train(env="CartPole-v1", agent=quick("dqn", **options), steps=steps).summary["notes"][0]
        )


@pytest.mark.parametrize(
    ("steps", "copied"), [(100, False), (101, True), (103, True), (104, False), (202, True)]
)
def test_the_periods_of_updates_and_copies_are_independent(steps, copied):
    options = quick("dqn", target_update_interval=101, tau=1, learning_rate=0.01)
    state = rlplug.train(env="CartPole-v1", agent=options, steps=steps).agent.state_dict()["network"]
    assert same(state["online"], state["target"]) == copied


def test_the_units_of_rewards_and_observations_do_not_matter():
    def learned(reward_unit, obs_unit):
        def script(env, action):
            return {"reward": reward_unit * action, "obs": obs_unit * np.float32([env.age])}

        env = Scripted(spaces.Box(0, obs_unit, (1,)), script=script)
        return rlplug.train(env=env, agent=quick("dqn"), steps=600).agent.q_values([obs_unit]) / reward_unit

    assert learned(2.0**-12, 2.0**14) == pytest.approx(learned(2.0**13, 2.0**-16), rel=1e-3)


def test_replay_keeps_each_frame_once_and_only_as_many_as_there_are():
    settings = {
        "env": lambda: Scripted(spaces.Box(0, 255, (96, 96, 3), np.uint8), length=100),
        "eval_episodes": 0,
    }
    options = {"name": "dqn", "network": "small-cnn", "net_arch": [4], "learning_starts": 10**9}
    rlplug.train(**settings, agent=options, steps=1)  # so that imports are not counted
    tracemalloc.start()
    run = rlplug.train(
        **settings, wrappers=[{"name": "FrameStackObservation", "stack_size": 4}], agent=options, steps=2000
    )
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert run.steps * 96 * 96 * 3 < used < 1.1 * run.steps * 96 * 96 * 3


@pytest.mark.parametrize("agent", ["dqn", "sb3-dqn"])
def test_a_replay_that_cannot_fit_is_refused_with_an_estimate(agent):
    env = Scripted(spaces.Box(0, 255, (96, 96, 3), np.uint8))
    with pytest.raises(RlplugError, match=r"would need about \d+\.\d GB"):
        rlplug.train(env=env, agent={"name": agent, "buffer_size": 10**9}, steps=10**9)
    assert env.steps == 0


def test_atari_runs_from_its_example_config():
    overrides = ["agent.learning_starts=90", "steps=100", "eval_episodes=0"]
    run = rlplug.train(ROOT / "examples/pong.yaml", overrides=overrides)
    assert (run.agent.task.observation_space.shape, run.summary["updates"]) == ((4, 84, 84), 3)
