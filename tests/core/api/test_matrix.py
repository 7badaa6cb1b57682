"""Every agent against every kind of space."""

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import CONTINUOUS, QUICK, ROOT, Scripted, quick
from rlplug import RlplugError
from rlplug.api.descriptions import sample_spaces
from rlplug.authoring.sameness import same

PAIRS = [(kind, None) for kind in sample_spaces()] + [
    (None, kind) for kind in sample_spaces() if kind != "image"
]


def check_actions(env, action):
    assert action in env.action_space


@pytest.mark.parametrize("agent", QUICK)
@pytest.mark.parametrize(("seen", "done"), PAIRS)
def test_a_cell_trains_saves_loads_and_acts_or_is_refused(agent, seen, done):
    samples, fits = sample_spaces(), rlplug.describe(agent)
    actions = samples[done or ("Box" if agent in CONTINUOUS else "Discrete")]
    env = Scripted(samples[seen] if seen else None, actions, script=check_actions)
    if (seen or done) not in fits["observations" if seen else "actions"]:
        with pytest.raises(RlplugError, match=r"Agents that can: .*sb3-ppo"):
            rlplug.train(env=env, agent=quick(agent), steps=64)
        assert env.steps == 0
        return
    run = rlplug.train(env=env, agent=quick(agent), steps=64, eval_episodes=1, out="run")
    assert run.summary.get("updates", 1) > 0
    obs = env.reset(seed=0)[0]
    chosen = [
        agent.policy(np.random.default_rng(0))(obs, None) for agent in (run.agent, rlplug.load("run").agent)
    ]
    assert chosen[0] in actions
    assert same(*chosen)


def test_the_docs_table_of_what_fits_is_current():
    page = (ROOT / "docs/agents.md").read_text(encoding="utf-8")
    for offer in rlplug.available("agents"):
        facts, kinds = rlplug.describe(offer["name"]), list(sample_spaces())
        seen = "all" if facts["observations"] == kinds else "all but images"
        assert facts["observations"] in (kinds, [kind for kind in kinds if kind != "image"])
        done = {1: "continuous", 5: "finite", 6: "all"}[len(facts["actions"])]
        flags = ["yes" if facts[key] else "no" for key in ("uses_masks", "uses_exploration")]
        assert f"| `{offer['name']}` | {seen} | {done} | {flags[0]} | {flags[1]} |" in page


@pytest.mark.parametrize("agent", ["tabular-q", "dqn", "sb3-dqn", "sb3-ppo", "sb3-a2c", "sb3-maskable-ppo"])
@pytest.mark.parametrize("mask", [None, [1, 1, 0, 1]])
def test_spaces_that_do_not_start_at_zero_are_learned(agent, mask):
    env = Scripted(
        spaces.Discrete(5, start=100),
        spaces.Discrete(4, start=-2),
        1,
        lambda env, action: {"reward": action == -2},
        mask,
    )
    options = {} if agent == "tabular-q" else {"learning_rate": 0.003}
    assert rlplug.train(env=env, agent=quick(agent, **options), steps=1200).summary["mean_return"] == 1


@pytest.mark.parametrize("agent", ["tabular-q", "dqn", "sb3-dqn"])
def test_q_agents_enumerate_multidiscrete_actions_up_to_a_limit(agent):
    for nvec, count in (([3, 4], 12), ([[2, 3], [2, 2]], 24)):
        run = rlplug.train(
            env=Scripted(actions=spaces.MultiDiscrete(nvec), script=check_actions),
            agent=quick(agent),
            steps=64,
        )
        assert len(run.agent.q_values(0)) == count
    with pytest.raises(RlplugError, match="there are 100,000,000,000,000,000,000"):
        rlplug.train(env=Scripted(actions=spaces.MultiDiscrete([10] * 20)), agent=agent)


@pytest.mark.parametrize("agent", ["tabular-q", "dqn", "sb3-ppo"])
def test_text_is_named_by_its_path_and_can_be_dropped(agent):
    def env():
        return Scripted(spaces.Dict(task=spaces.Dict(words=spaces.Text(5)), cell=spaces.Discrete(3)))

    with pytest.raises(RlplugError, match=r"obs\['task'\]\['words'\] is Text.*FilterObservation"):
        rlplug.train(env=env, agent=agent)
    keep = {"name": "FilterObservation", "filter_keys": ["cell"]}
    assert rlplug.train(env=env, wrappers=[keep], agent=quick(agent), steps=64).steps == 64


def test_a_strategy_is_refused_by_an_agent_that_takes_none():
    with pytest.raises(RlplugError, match="sb3-ppo takes no exploration strategy"):
        rlplug.train(env="CartPole-v1", agent="sb3-ppo", exploration="softmax")


def test_evaluating_on_other_spaces_is_refused():
    with pytest.raises(RlplugError, match=r"Discrete\(16\), but that of FrozenLake8x8-v1 is Discrete\(64\)"):
        rlplug.evaluate(rlplug.make_agent("tabular-q", "FrozenLake-v1"), "FrozenLake8x8-v1")
