import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlplug
from helpers import Scripted, quick, same_agents
from rlplug import RlplugError


class Cue(gymnasium.Env):
    """Shows 1 or 2, then nothing, and in the end pays for saying which it was. The last action is never legal."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = int(self.np_random.integers(2)), 0
        return 1 + self.cue, {}

    def action_masks(self):
        return np.array([True, True, False])

    def step(self, action):
        self.age += 1
        ended = self.age == 4
        return 3 if self.age == 3 else 0, float(ended and action == self.cue), ended, False, {}


class Machine(gymnasium.Env):
    """Ten steps that pay 1. A machine costs 20 and pays 1 more a step, which is worth it only without an end."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, length=10):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.owns = self.age = 0
        return 0, {}

    def step(self, action):
        reward = 1 + self.owns - 20 * (action and not self.owns)
        self.owns, self.age = int(self.owns or action), self.age + 1
        return self.owns, float(reward), False, self.age == self.length, {}


class Watching(rlplug.StepAgent):
    """Keeps its transitions, and acts by a function of all that it sees."""

    def __init__(self, task, config):
        super().__init__(task, config)
        self.transitions = []

    def act(self, obs, mask=None):
        return self.task.actions.action(int(abs(self.task.features(obs).sum()) * 1000) % self.task.n_actions)

    def observe(self, transition):
        self.transitions.append(transition)


@pytest.mark.parametrize("agent", ["tabular-q", quick("dqn")])
def test_memory_solves_what_the_present_cannot_and_is_carried_everywhere(agent, tmp_path, capsys):
    run = rlplug.train(env=Cue, agent=agent, memory=True, steps=2500, out=tmp_path)
    loaded = rlplug.load(tmp_path, env=Cue)
    assert run.summary["mean_return"] == loaded.evaluate().mean_return == 1
    assert rlplug.evaluate(loaded.agent, Cue, 20).mean_return == rlplug.play(loaded) == 1
    assert "Q: " in capsys.readouterr().out
    assert loaded.make_env().observation_space == Cue.observation_space
    with pytest.raises(RlplugError, match=r"agent\.policy\("):
        loaded.agent.act(0, [1, 1, 0])
    table = rlplug.compare(env=Cue, agents=[loaded.agent], seeds=1, eval_episodes=10, workers=0)
    assert table.runs[0].summary["mean_return"] == table.runs[0].summary["training_return"] == 1


def test_an_agent_of_a_comparison_may_have_memory_of_its_own():
    agents = ["tabular-q", {"name": "tabular-q", "memory": True}, "random"]
    found = rlplug.compare(env=Cue, agents=agents, seeds=1, steps=1500, eval_episodes=40, workers=0)
    without, with_memory, _ = (run.summary["mean_return"] for run in found.runs)
    assert without < 0.8 and with_memory == 1


def test_sb3_agents_have_memory_and_sb3s_tools_carry_it():
    from stable_baselines3.common.evaluation import evaluate_policy

    from rlplug_sb3 import as_sb3

    agent = {"name": "sb3-ppo", "n_steps": 128, "n_epochs": 8, "batch_size": 128, "learning_rate": 0.01}
    run = rlplug.train(env=Cue, agent=agent, memory=True, masks="off", steps=1024)
    assert run.summary["mean_return"] == 1
    assert evaluate_policy(as_sb3(run.agent), Cue(), 12, warn=False) == (1, 0)


def test_the_memory_holds_the_recent_steps_and_their_fading_averages():
    env = Scripted(spaces.Box(-1, 1, (1,)), spaces.Discrete(2), length=8)
    steps = rlplug.train(env=env, agent=Watching, memory=2, steps=8).agent.transitions
    past = [np.array([step.obs[0], step.action == 0, step.action == 1]) for step in steps]
    now, first = steps[-1].next_obs[0], np.array([steps[0].obs[0], 0, 0])
    averages = [
        rate**8 * first + sum((1 - rate) * rate**age * row for age, row in enumerate(reversed(past)))
        for rate in (0.8, 0.95, 0.99, 1)
    ]
    expected = np.concatenate([[now], past[-1] - [now, 0, 0], past[-2] - [now, 0, 0], *averages])
    np.testing.assert_allclose(steps[-1].next_obs, expected, atol=1e-6)


_PARTS = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(-2, 2, (2,), np.float64),
        spaces.Box(0, 9, (2, 2), np.int32),
        spaces.MultiBinary(2),
        spaces.Box(0, 255, (33, 21, 3), np.uint8),
    ]
)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    _PARTS | st.tuples(_PARTS, _PARTS).map(spaces.Tuple) | _PARTS.map(lambda part: spaces.Dict(part=part)),
    st.booleans(),
)
def test_a_policy_and_a_wrapper_see_what_training_saw(space, finite_horizon):
    """The agent ignores the mask, so this holds only if all remember the action that was played."""
    env = Scripted(space, spaces.MultiDiscrete([2, 2]), length=99, mask=[0, 1, 1, 0])
    limit = [{"name": "TimeLimit", "max_episode_steps": 7}]
    how = {"wrappers": limit, "memory": True, "finite_horizon": finite_horizon, "eval_episodes": 0}
    agent = rlplug.train(env=env, agent=Watching, steps=7, **how).agent
    steps, policy = agent.transitions, agent.policy(np.random.default_rng())
    assert (steps[-1].terminated, steps[-1].truncated) == (finite_horizon, not finite_horizon)

    def own(obs):
        if isinstance(obs, dict):
            return obs["observation"] if "observation" in obs else {"part": obs["part"]}
        return obs[:2]

    class Replaying(gymnasium.Env):
        observation_space, action_space = space, env.action_space
        shown = iter([own(step.obs) for step in steps] + [own(steps[-1].next_obs)])

        def reset(self, **_):
            return next(self.shown), {}

        def step(self, action):
            return next(self.shown), 0.0, False, False, {}

    wrapped = agent.wrap(Replaying())
    seen, _ = wrapped.reset()
    for step in steps:
        assert agent.task.observation_space.contains(step.obs)
        action = policy(own(step.obs), step.mask)
        assert step.mask[agent.task.actions.index(action)]
        np.testing.assert_equal(policy.seen, step.obs)
        np.testing.assert_equal(seen, step.obs)
        seen = wrapped.step(action)[0]


def test_a_resume_within_episodes_is_exact_and_subprocesses_change_nothing(tmp_path):
    # Acrobot has no vector form, which would serve in place of environments in this process.
    env = {"name": "Acrobot-v1", "max_episode_steps": 25}
    how = {"env": env, "memory": True, "finite_horizon": True, "steps": 300, "eval_episodes": 1}
    whole = rlplug.train(agent=quick("dqn", n_envs=2, subprocesses=True), **how)
    rlplug.train(agent=quick("dqn", n_envs=2, subprocesses=False), out=tmp_path, stop_at=120, **how)
    assert same_agents(whole, rlplug.resume(tmp_path))


@pytest.mark.parametrize("agent", ["tabular-q", quick("dqn")])
def test_finite_horizon_does_not_buy_what_pays_only_after_the_end(agent):
    assert (
        rlplug.train(env=Machine, agent=agent, steps=5000, finite_horizon=True).summary["mean_return"] == 10
    )


def test_steps_left_follow_the_limit_of_the_environment_that_is_played():
    class Counting(Watching):
        keeps_table = True

        def act(self, obs, mask=None):
            left.append(int(obs["steps_left"][0]))
            return 0

    left = []
    run = rlplug.train(env=Machine, agent=Counting, steps=10, finite_horizon=True, eval_episodes=0)
    assert left == [*range(10, 0, -1)]
    left.clear()
    run.evaluate(1, test_env={"length": 3})
    assert left == [3, 2, 1]


def test_a_model_serves_no_agent_that_sees_more_than_its_states():
    run = rlplug.train(env="FrozenLake-v1", agent="tabular-q", memory=True, steps=200, eval_episodes=1)
    assert run.summary["loop"] == "env.step" and run.summary["value"] is None
    assert rlplug.table(run).rows


@pytest.mark.parametrize(
    ("env", "setting", "message"),
    [
        (Scripted(), {"finite_horizon": True}, "needs a time limit"),
        (Scripted(spaces.Discrete(10**5)), {"memory": True}, "the limit is 50,000"),
        (Scripted(spaces.Dict(memory=spaces.Discrete(2))), {"memory": True}, "named 'memory' already"),
        (Scripted(spaces.Text(3)), {"memory": True}, "memory cannot be kept"),
        (Scripted(), {"memory": "lstm"}, "memory = 'lstm'"),
    ],
)
def test_what_cannot_be_remembered_is_refused(env, setting, message, monkeypatch):
    monkeypatch.setattr("rlplug.envs.probe.HORIZON_STEPS", 50)
    with pytest.raises(RlplugError, match=message):
        rlplug.train(env=env, agent="dqn", **setting)


def test_a_window_of_one_step_is_another_run_than_the_usual_memory():
    how = {"env": "CartPole-v1", "agent": quick("dqn"), "steps": 200, "out": "run"}
    rlplug.train(**how, memory=True, stop_at=50)
    with pytest.raises(RlplugError, match="already holds results"):
        rlplug.train(**how, memory=1)
