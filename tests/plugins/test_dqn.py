import itertools
import tracemalloc
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlplug
from helpers import ROOT, Scripted, quick
from rlplug import RlplugError, Transition
from rlplug.authoring.sameness import same
from rlplug.runs.tensors import read_state
from rlplug_dqn.agent import Dqn

ONE_STATE = {"observations": spaces.Discrete(1), "length": 10**9}


def test_cartpole_is_learned_on_the_compiled_path():
    summary = rlplug.train(env="CartPole-v1", agent="dqn").summary
    assert summary["backend"] == "compiled"
    assert summary["mean_return"] >= 400


ALL_ON = {
    "loss": "squared",
    "double": True,
    "dueling": True,
    "prioritized": True,
    "priority_correction": 0.7,
    "n_steps": 3,
    "greedy_returns": True,
    "target_network": True,
    "tau": 0.05,
    "normalize": True,
    "scale_rewards": True,
    "max_grad_norm": 10.0,
    "gradient_steps": 1,
    "layer_norm": True,
    "activation": "relu",
}


class OnPaper:
    """dqn as its options describe it, in torch. It takes the agent's weights and its choice of rows as given."""

    GAMMA = 0.9

    def __init__(self, options, network, legal):
        self.options, self.network, self.legal = SimpleNamespace(**options), network, torch.tensor(legal)
        self.target = self.online()
        self.moments = dict.fromkeys(self.target, 0.0)
        self.steps, self.strayed, self.priorities, self.highest, self.updates = [], [], [], 1.0, 0

    def online(self):
        return {name: torch.tensor(value).double() for name, value in self.network.weights().items()}

    def q(self, weights, obs):
        options = self.options
        x = torch.tensor(self.network.normalizer(obs[None]) if options.normalize else obs[None])[0].double()
        x = getattr(torch, options.activation)(x @ weights["weight0"] + weights["bias0"])
        x = x / (x.square().mean() + 1e-5).sqrt() if options.layer_norm else x
        x = x @ weights["weight1"] + weights["bias1"]
        return (x[4] + x[:4] - x[:4].mean() if options.dueling else x).masked_fill(~self.legal, -np.inf)

    def observe(self, step):
        is_greedy = self.updates and self.q(self.online(), step.obs).argmax() == step.action
        self.steps.append(step)
        self.strayed.append(self.options.greedy_returns and not is_greedy)
        self.priorities.append(self.highest)

    def error(self, online, first):
        options, last = self.options, first
        while last + 1 < min(first + options.n_steps, len(self.steps)) and not self.strayed[last + 1]:
            last += 1
        taken = self.steps[first : last + 1]
        unit = np.mean([step.reward**2 for step in self.steps]) ** 0.5 if options.scale_rewards else 1
        judge, after = self.target if options.target_network else online, taken[-1].next_obs
        later = self.q(judge, after)[self.q(online if options.double else judge, after).argmax()].item()
        paid = sum(self.GAMMA**age * step.reward for age, step in enumerate(taken)) / unit
        return self.q(online, taken[0].obs)[taken[0].action] - paid - self.GAMMA ** len(taken) * later

    def update(self, batch):
        options, online = self.options, {name: w.requires_grad_() for name, w in self.online().items()}
        places = [step.obs.tolist() for step in self.steps]
        rows = [places.index(obs) for obs in batch.obs.numbers.tolist()]
        errors = torch.stack([self.error(online, row) for row in rows])
        loss = torch.nn.functional.huber_loss if options.loss == "huber" else torch.nn.functional.mse_loss
        correction = options.priority_correction * options.prioritized
        weights = torch.tensor([self.priorities[row] for row in rows]) ** -correction
        (loss(errors, torch.zeros_like(errors), reduction="none") * weights / weights.max()).mean().backward()
        torch.nn.utils.clip_grad_norm_(online.values(), options.max_grad_norm or np.inf)
        self.moments = {name: 0.9 * self.moments[name] + 0.1 * w.grad.numpy() for name, w in online.items()}
        for row, error in zip(rows, errors.tolist()):
            self.priorities[row] = (abs(error) + 1e-3) ** 0.6
            self.highest = max(self.highest, self.priorities[row])
        self.updates += 1

    def follow(self):
        for name, weights in self.online().items():
            self.target[name] += self.options.tau * (weights - self.target[name])


def assert_updates_as_on_paper(changes, masked=True):
    """Adam's first moment, an average of all gradients so far, is held to autograd's after each round."""

    class Followed(Dqn):
        def targets(self, batch):
            paper.update(batch)
            return super().targets(batch)

    options, legal = ALL_ON | changes, np.array([True, not masked, True, True])
    env = Scripted(spaces.Box(0, 5, (2,)), spaces.Discrete(4), mask=legal if masked else None)
    given = quick("dqn", **options, learning_rate=0.02, learning_starts=16) | {"name": Followed}
    agent = rlplug.make_agent(given, env, gamma=OnPaper.GAMMA, steps=48)
    paper, rng = OnPaper(options, agent.network, legal), np.random.default_rng(0)
    seen, mask = rng.uniform(0, 5, (49, 2)).astype(np.float32), legal if masked else None
    for count, (obs, after) in enumerate(itertools.pairwise(seen), 1):
        action = int(rng.choice(np.flatnonzero(legal)))
        fields = {"obs": obs, "next_obs": after, "action": action, "action_index": action}
        fields |= {"mask": mask, "next_mask": mask, "terminated": False, "truncated": False}
        paper.observe(step := Transition(**fields, reward=rng.normal(0, 9)))
        agent.observe(step)
        if count > 16 and count % 4 == 0:
            paper.follow()
            for name, moment in agent.optimiser.state_dict()["resume"][0]["mean"].items():
                size = max(np.abs(truth).max() for truth in paper.moments.values())
                assert moment == pytest.approx(paper.moments[name], abs=1e-4 * size)
    assert agent.updates == paper.updates == (32 if options["gradient_steps"] == -1 else 8)
    if options["normalize"]:
        assert agent.network.normalizer(seen).mean(axis=0) == pytest.approx([0, 0], abs=0.3)


@pytest.mark.parametrize(
    ("huber", "double", "dueling", "masked"), list(itertools.product([False, True], repeat=4))
)
def test_every_combination_of_options_gives_autograds_gradient(huber, double, dueling, masked):
    loss = "huber" if huber else "squared"
    assert_updates_as_on_paper(
        {"loss": loss, "double": double, "dueling": dueling, "max_grad_norm": None}, masked
    )


def test_a_target_and_a_loss_in_plain_numpy_take_the_place_of_the_kernels():
    class Plain(Dqn):
        def targets(self, batch):
            return batch.reward + batch.discount * self.target_q(batch.next_obs, batch.next_mask).max(axis=1)

        def loss_gradient(self, q, targets, batch):
            return 2 * (q - targets[:, None]) * np.eye(q.shape[1])[batch.action] / len(q)

    class Misshapen(Dqn):
        def targets(self, batch):
            return batch.reward[:, None]

    def weights(cls):
        agent = quick("dqn", double=False) | {"name": cls}
        return rlplug.train(env="Taxi-v4", agent=agent, steps=100, eval_episodes=0).agent.network.weights()

    for ours, kernels in zip(weights(Plain).values(), weights(Dqn).values()):
        assert ours == pytest.approx(kernels, abs=1e-4)
    with pytest.raises(RlplugError, match=r"targets should give an array of shape \(8,\)"):
        weights(Misshapen)


@pytest.mark.parametrize("space", [spaces.Box(0, 1, (2,)), spaces.Discrete(2)])
def test_parallel_environments_as_a_batch_cut_returns_by_their_own_row_and_resume_within_episodes(space):
    def fresh():
        return rlplug.make_agent(
            quick("dqn", n_envs=3, train_freq=1, learning_starts=5), Scripted(deepcopy(space)), steps=120
        )

    def play(pause):
        agent, rng, strayed = fresh(), np.random.default_rng(0), {}
        space.seed(0)
        latest = [space.sample() for _ in range(3)]
        for turn in range(40):
            if turn == pause:
                state, agent = agent.state_dict(), fresh()
                agent.load_state_dict(state)
            singly = [agent.exploring_q_values(obs).copy() for obs in latest]
            q = agent.exploring_q_batch(latest)
            assert q.dtype == np.float64
            assert q == pytest.approx(np.array(singly), abs=1e-5)
            for copy, action in enumerate(rng.integers(2, size=3).tolist()):
                obs, latest[copy] = latest[copy], space.sample()
                strayed[turn, copy] = not agent.updates or q[copy, action] < q[copy].max()
                ends = {"terminated": False, "truncated": False}
                agent.observe(
                    Transition(
                        obs=obs,
                        action=action,
                        action_index=action,
                        reward=rng.normal(),
                        next_obs=latest[copy],
                        env_index=copy,
                        **ends,
                    )
                )
        assert 0 < agent.state_dict()["replay"]["resume"]["cut"].sum() == sum(strayed.values())
        return agent.state_dict()

    assert same(play(None), play(20))


@pytest.mark.parametrize("name", ["dqn", "dqn-pixels-cuda"])
def test_a_run_of_format_1_keeps_its_replay_and_adams_moments(name):
    folder = ROOT / "tests/core/runs/format1" / name
    agent, (checkpoint,) = rlplug.load(folder).agent, folder.glob("checkpoints/step-*")
    agent.load_state_dict(agent.migrate_state(read_state(checkpoint, resumable=True)["agent"], 1))
    old, new = read_state(checkpoint, resumable=True)["agent"], agent.state_dict()
    for key in ("steps", "mean", "square"):
        assert same(new["optimiser"]["resume"][0][key], old["network"]["resume"][key])
    for key in ("written", "rng", "action", "reward", "after", "observations"):
        assert same(new["replay"]["resume"][key], old["resume"]["replay"][key])
    assert same(new["replay"]["resume"]["cut"], old["resume"]["replay"]["strayed"])
    assert same(new["target"]["weights"], old["network"]["target"])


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
        {"activation": "tanh"},
        {"greedy_returns": False},
    ],
    ids=str,
)
def test_each_option_does_what_it_says_beside_the_others(option):
    assert_updates_as_on_paper(option)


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
def test_no_transition_crosses_episodes_or_environments(buffer_size, prioritized):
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
        env=lambda: Counter(spaces.Box(0, 1e4, (2,))), agent=options, gamma=0.5, steps=203, eval_episodes=0
    )
    batch = run.agent.replay.sample(2000)
    now, later = batch.obs.numbers, batch.next_obs.numbers
    for (episode, age), (later_episode, later_age), reward, discount in zip(
        now, later, batch.reward, batch.discount
    ):
        taken = 3 - age if discount == 0 else later_age - age
        assert episode == later_episode
        assert taken in (1, 2)
        assert discount == (0 if episode % 2 == 0 and age + taken == 3 else 0.5**taken)
        assert reward == sum(0.5**k * 10.0 ** (age + 1 + k) for k in range(int(taken)))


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
def test_the_periods_of_gradient_steps_and_target_updates_are_independent(steps, copied):
    options = quick("dqn", target_update_interval=101, tau=1, learning_rate=0.01)
    agent = rlplug.train(env="CartPole-v1", agent=options, steps=steps).agent
    assert same(agent.network.weights(), agent.target.weights()) == copied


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
        "wrappers": [{"name": "FrameStackObservation", "stack_size": 4}],
        "eval_episodes": 0,
    }
    options = {"name": "dqn", "network": "small-cnn", "net_arch": [4], "learning_starts": 10**9}
    rlplug.train(**settings, agent=options, steps=101)  # so that imports and compiling are not counted
    tracemalloc.start()
    run = rlplug.train(**settings, agent=options, steps=2000)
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


def test_a_first_gamma_rises_to_the_problems_and_an_extension_does_not_lower_it_again():
    """One state that pays 1 for ever is worth 1 / (1 - gamma)."""
    discounts = {}

    class Noting(Dqn):
        def targets(self, batch):
            discounts[self.steps] = batch.discount[0]
            return super().targets(batch)

    env = Scripted(spaces.Discrete(1), length=10**6, script=lambda env, action: {"reward": 1.0})
    agent = {"name": Noting, "first_gamma": 0.2, "n_steps": 1, "tau": 0.5, "net_arch": [16]}
    env = {"env": env, "wrappers": [{"name": "TimeLimit", "max_episode_steps": 10}]}
    run = rlplug.train(**env, agent=agent, gamma=0.8, steps=4000, eval_episodes=0, out="run")
    assert discounts[1200] == pytest.approx(0.6)  # a horizon of 2.5, halfway from 1.25 to 5
    assert run.agent.q_values(0).max() == pytest.approx(5, abs=0.1)
    rlplug.resume("run", steps=8000, stop_at=4100, env=env["env"], agent=Noting)
    assert {discount for step, discount in discounts.items() if step >= 2400} == {0.8}
