"""Agents on sets, from training to more rows than they were trained on."""

from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import rlplug
from helpers import ROOT, quick, same_agents
from rlplug import RlplugError

ROW = spaces.Box(1, 2, (2,))
FORCE = spaces.Box(-1, 1, (1,))


class Queue(gymnasium.Env):
    """Up to `size` random rows at each step, and at times none. A pick earns its row's first number."""

    def __init__(self, form="stacked", size=4, actions=None):
        self.form, self.size, self.picks = form, size, actions is None
        self.action_space = actions or spaces.Discrete(size)
        table, flags = spaces.Box(0, 2, (size, 2)), spaces.MultiBinary(size)
        self.observation_space = {
            "stacked": spaces.Sequence(ROW, stack=True),
            "masked": spaces.Sequence(ROW, stack=True),
            "dict": spaces.Dict(jobs=spaces.Sequence(ROW), shift=spaces.Discrete(2), clock=ROW),
            "zeros": table,
            "flagged": spaces.Dict(jobs=table, real=flags, action_mask=flags),
        }[form]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe()

    def observe(self):
        rng, size = self.np_random, self.size
        table = rng.uniform(1, 2, (size, 2)).astype(np.float32)
        is_padded = self.form in ("zeros", "flagged")
        real = rng.random(size) < 0.6 if is_padded else np.arange(size) < rng.integers(size + 1)
        self.legal = real.copy() if real.any() else np.arange(size) == 0
        if self.form in ("masked", "flagged") and real.sum() > 1:
            self.legal[real.argmax()] = False
        self.pay = table[:, 0] * real
        obs = {
            "dict": {"jobs": tuple(table[real]), "shift": self.age % 2, "clock": table[-1]},
            "zeros": table * real[:, None],
            "flagged": {
                "jobs": table,
                "real": real.astype(np.int8),
                "action_mask": self.legal.astype(np.int8),
            },
        }.get(self.form, table[real])
        return obs, {"action_mask": self.legal.copy()} if self.form == "masked" else {}

    def step(self, action):
        reward, self.age = float(self.pay[action] if self.picks else self.pay.sum()), self.age + 1
        obs, info = self.observe()
        return obs, reward, self.age == 7, False, info


TABLES = {"zeros": {"network": "set", "padding": 0}, "flagged": {"network": "set", "padding": "real"}}


def train(name, form="stacked", actions=None, options=None, **config):
    agent = quick(name, **TABLES.get(form, {}), **options or {})
    env = {"name": Queue, "form": form} if actions is None else partial(Queue, form, actions=actions)
    return rlplug.train(env=env, agent=agent, **{"steps": 64, "eval_episodes": 0} | config)


def feeds(obs, info):
    parts = {f"obs.{key}": part for key, part in obs.items()} if isinstance(obs, dict) else {"obs": obs}
    for name in parts.keys() & {"obs", "obs.jobs"}:
        parts[name] = np.array(parts[name], np.float32).reshape(-1, 2)
    parts |= {"mask": info["action_mask"]} if info else {}
    return {name: np.array([part]) for name, part in parts.items()}


def check_on_more_rows(run, form, actions=None):
    """The agent and its file give the same legal actions for up to 30 rows."""
    session, env = onnxruntime.InferenceSession(rlplug.export(run, "set.onnx").path), Queue(form, 30, actions)
    played = []
    for seed in range(25):
        obs, info = env.reset(seed=seed)
        played.append(run.agent.act(obs, info.get("action_mask")))
        assert actions or env.legal[played[-1]]
        np.testing.assert_allclose(session.run(None, feeds(obs, info))[0][0], played[-1], atol=1e-4)
    assert actions or max(played) > 4


@pytest.mark.parametrize(
    ("name", "form"),
    [("ppo", "stacked"), ("dqn", "dict"), ("dqn", "masked"), ("dqn", "zeros"), ("ppo", "flagged")],
)
def test_a_policy_picks_among_more_rows_than_it_was_trained_on(name, form):
    run = train(name, form, test_env={"size": 9}, eval_episodes=2)
    assert run.summary["swapped_actions"] == 0
    check_on_more_rows(run, form)


@pytest.mark.parametrize(("name", "actions"), [("sac", FORCE), ("ppo", spaces.Discrete(2))])
def test_other_actions_see_the_pooled_rows(name, actions):
    check_on_more_rows(train(name, "dict", actions, picks_row=False), "dict", actions)


class Centred(torch.nn.Module):
    def __init__(self, shape, n_outputs):
        super().__init__()
        self.layer = torch.nn.Linear(shape[1], n_outputs)

    def forward(self, rows, present):
        return self.layer(rows - rows.sum(1, keepdim=True) / present.sum(1)[:, None, None])


def test_a_registered_module_takes_a_set():
    rlplug.register("network", "centred", Centred)
    check_on_more_rows(train("dqn", options={"network": "centred"}), "stacked")


@pytest.mark.parametrize(
    ("name", "form", "n_envs"), [("dqn", "zeros", 1), ("ppo", "dict", 2), ("dqn", "stacked", 2)]
)
def test_a_resumed_run_ends_with_the_same_bits(name, form, n_envs):
    # The two runs begin with other budgets, so nothing may follow a schedule.
    options = {"learning_rate": 1e-3, "n_envs": n_envs} | (
        {"learning_starts": 20} if name == "dqn" else {"ent_coef": 0.01}
    )
    exploration = {"name": "epsilon-greedy", "epsilon": 0.5} if name == "dqn" else None
    whole = train(name, form, options=options, exploration=exploration, steps=200)
    train(name, form, options=options, exploration=exploration, steps=98, out="run")
    assert same_agents(whole, rlplug.resume("run", steps=200, env=Queue))


@pytest.mark.parametrize("form", ["dict", "zeros"])
def test_a_vector_environment_is_never_asked_for_an_absent_row(form):
    class Strict(Queue):
        def step(self, action):
            assert self.legal[action]
            return super().step(action)

    env = gymnasium.vector.SyncVectorEnv([partial(Strict, form)] * 3)
    run = rlplug.train(env=env, agent=quick("dqn", **TABLES.get(form, {})), steps=90, eval_episodes=3)
    assert run.summary["updates"] > 0


def test_an_agent_learns_to_pick_as_a_rule_does():
    def longest(obs, mask):
        return int(obs[:, 1].argmax()) if len(obs) else 0

    agent, env = train("ppo", init=longest, steps=300).agent, Queue()
    observations = [env.reset(seed=seed)[0] for seed in range(50)]
    assert sum(agent.act(obs) == longest(obs, None) for obs in observations) >= 45


def test_the_rules_of_the_example_beat_random_play_on_its_larger_problems():
    folder = ROOT / "examples/dispatch"
    brief = {"steps": 20, "seeds": 1, "eval_episodes": 3, "workers": 0, "plugins": folder / "dispatch.py"}
    for name, rule in (("tardiness", "atc"), ("tour", "nearest")):
        found = rlplug.compare(folder / f"{name}.yaml", agents=[rule, "random"], **brief)
        returns = {run.agent: run.summary["mean_return"] for run in found.runs}
        assert returns[rule] > returns["random"] / 1.5


@pytest.mark.parametrize("name", ["tabular-q", "sb3-ppo"])
def test_an_agent_that_cannot_take_a_set_says_so(name):
    with pytest.raises(RlplugError, match=r"(?s)is a set of rows.*Agents that can.*ppo"):
        train(name)


def test_too_many_rows_are_refused():
    with pytest.raises(RlplugError, match=r"there are 2 actions.*picks_row: false"):
        train("ppo", actions=spaces.Discrete(2))
    with pytest.raises(RlplugError, match="the limit is 4,096"):
        train("ppo").agent.act(np.ones((4097, 2)))
    with pytest.raises(RlplugError, match="test_env: The agent's observation_space"):
        rlplug.train(env={"name": Queue, "form": "zeros"}, agent="ppo", test_env={"size": 9}, steps=1)
