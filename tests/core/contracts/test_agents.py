import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rlplug
from helpers import Scripted, quick
from rlplug import Normalizer, RlplugError, Transition


def test_a_users_own_loop_drives_a_step_agent_and_its_strategy():
    episodes = []

    class Watching(rlplug.Exploration):
        def reset(self):
            episodes.append([])

        def select(self, choice):
            return int(choice.rng.integers(4))

        def observe(self, transition):
            episodes[-1].append(transition.reward)

    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    agent = rlplug.make_agent({"name": "tabular-q", "learning_rate": 1}, env, exploration=Watching)
    for episode in range(1500):
        obs, ended = env.reset(seed=episode)[0], False
        while not ended:
            action = agent.explore(obs)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            step = {
                "obs": obs,
                "action": action,
                "action_index": action,
                "reward": reward,
                "next_obs": next_obs,
            }
            agent.observe(Transition(**step, terminated=terminated, truncated=truncated))
            obs, ended = next_obs, terminated or truncated
    assert len(episodes) == 1500
    assert all(episodes)
    assert rlplug.evaluate(agent, env, episodes=3).mean_return == 1


@pytest.mark.parametrize("agent", ["tabular-q", "dqn", "sb3-dqn"])
def test_a_plain_python_strategy_drives_every_agent_with_q_values(agent):
    choices = []

    class LeastTried(rlplug.Exploration):
        needs_counts = True

        def select(self, choice):
            choices.append(choice)
            return int(choice.counts.argmin())

    taken = []
    env = Scripted(
        spaces.Discrete(1), spaces.Discrete(3, start=5), script=lambda env, action: taken.append(action)
    )
    rlplug.train(env=env, agent=quick(agent), exploration=LeastTried, steps=64, eval_episodes=0)
    assert taken == [5, 6, 7] * 21 + [5]
    assert (choices[32].step, choices[32].progress, choices[32].q.shape) == (32, 0.5, (3,))


def test_q_is_computed_only_if_it_is_read():
    class Blind(rlplug.Exploration):
        def probabilities(self, choice):
            return [0.25, 0.75, 5.0]

    explorer = rlplug.make_agent(
        "tabular-q", Scripted(actions=spaces.Discrete(3)), exploration=Blind
    ).explorer
    chosen = [explorer.select(0, np.array([True, True, False]), pytest.fail) for _ in range(4000)]
    assert np.bincount(chosen, minlength=3) / 4000 == pytest.approx([0.25, 0.75, 0], abs=0.025)


def test_a_strategy_that_chooses_illegally_is_named():
    class Stubborn(rlplug.Exploration):
        def select(self, choice):
            return 0

    with pytest.raises(RlplugError, match="Stubborn chose 0 at step 0"):
        rlplug.train(env=Scripted(mask=[0, 1]), agent="tabular-q", exploration=Stubborn)


def test_a_function_is_a_baseline_and_has_an_exact_value_only_if_it_is_deterministic():
    def along_the_edge(obs, mask):
        return 0 if obs == 36 else 2 if obs == 35 else 1

    assert rlplug.train(env="CliffWalking-v1", agent=along_the_edge).summary["regret"] == 0
    assert rlplug.evaluate(lambda obs, mask: np.random.randint(4), "FrozenLake-v1", episodes=2).value is None


@given(st.lists(st.integers(1, 20), min_size=1, max_size=5), st.sampled_from([1e-8, 1.0, 1e8]))
def test_the_normalizer_matches_numpy_at_any_scale(sizes, scale):
    rows = np.random.default_rng(0).normal(3, 2, (sum(sizes) + 1, 2)) * scale
    normalizer = Normalizer(2)
    for batch in np.split(rows, np.cumsum(sizes)):
        normalizer.update(batch)
    assert normalizer(rows) == pytest.approx((rows - rows.mean(axis=0)) / rows.std(axis=0), abs=1e-3)


def test_values_outside_their_spaces_never_reach_a_kernel():
    agent = rlplug.make_agent("dqn", "FrozenLake-v1")
    for obs in (16, -1, 10**8):
        with pytest.raises(RlplugError, match="not in Discrete"):
            agent.act(obs)
    for name, index in (("dqn", 7), ("dqn", -1), ("tabular-q", 4)):
        step = Transition(
            obs=0, action=0, action_index=index, reward=0, next_obs=1, terminated=False, truncated=False
        )
        with pytest.raises(RlplugError, match=f"action_index = {index}"):
            rlplug.make_agent(name, "FrozenLake-v1").observe(step)


def test_an_agent_that_ignored_masks_is_evaluated_without_them():
    run = rlplug.train(env="Taxi-v4", agent="tabular-q", masks="off", steps=500)
    assert rlplug.evaluate(run.agent, "Taxi-v4", 20).returns == run.evaluate(20).returns


@pytest.mark.parametrize("agent", ["tabular-q", "dqn", "sb3-ppo"])
def test_a_trained_agent_checks_what_it_is_given(agent):
    space = spaces.Dict(stock=spaces.Box(0, 9, (3,)), day=spaces.Discrete(7))
    trained = rlplug.train(env=Scripted(space, mask=[1, 1]), agent=quick(agent), steps=64).agent
    good = {"stock": [3, 0, 0], "day": 2}
    for obs in (
        good | {"stock": [np.nan, 0, 0]},
        good | {"stock": 3},
        good | {"day": 7},
        good | {"day": 2.5},
        (good, {}),
        {},
    ):
        with pytest.raises(RlplugError, match="In this call, obs"):
            trained.act(obs, [1, 1])
    with pytest.raises(RlplugError, match="allows nothing"):
        trained.act(good, [0, 0])
    assert trained.act(good, mask=[0, 1]) == 1


def test_reading_counts_without_declaring_them_is_an_error():
    class Forgetful(rlplug.Exploration):
        def select(self, choice):
            return int(choice.counts.argmin())

    with pytest.raises(RlplugError, match="needs_counts = True"):
        rlplug.train(env="FrozenLake-v1", agent="tabular-q", exploration=Forgetful)


@pytest.mark.parametrize("name", ["tabular-q", "dqn"])
def test_a_deep_copy_is_an_agent_of_its_own(name):
    options = quick(name, learning_rate=0.01, **{"buffer_size": 50} if name == "dqn" else {})
    agent = rlplug.train(env="CartPole-v1", agent=options, exploration="ez-greedy", steps=200).agent
    snapshot, obs = copy.deepcopy(agent), np.full(4, 0.01, np.float32)
    before = agent.q_values(obs).tolist()
    assert snapshot.q_values(obs).tolist() == before
    for _ in range(1500):
        snapshot.observe(
            Transition(
                obs=obs, action=0, action_index=0, reward=9.0, next_obs=obs, terminated=True, truncated=False
            )
        )
    assert snapshot.q_values(obs)[0] == pytest.approx(9, abs=0.5)
    assert agent.q_values(obs).tolist() == before


def test_usual_slips_are_met_with_the_fix():
    class Mine(rlplug.Exploration):
        def __init__(self, config):
            pass

        def select(self, choice):
            return 0

    settings = {"env": "FrozenLake-v1", "agent": "tabular-q", "steps": 10}
    with pytest.raises(RlplugError, match=r"Mine needs __init__\(self, task, config\)"):
        rlplug.train(**settings, exploration=Mine)
    with pytest.raises(RlplugError, match="exploration.epsilon"):
        rlplug.train(**settings, epsilon=0.2)
    with pytest.raises(RlplugError, match="such as run.agent"):
        rlplug.evaluate(rlplug.train(**settings), "FrozenLake-v1")
