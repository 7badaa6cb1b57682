"""The config of `dqn`, `ppo` and `sac` says what ran."""

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted, same_agents
from rlplug.authoring.sameness import same
from rlplug_dqn.agent import Dqn

BOARD, TABLE = spaces.Box(0, 2, (4, 4), np.int64), spaces.Box(-1, 1, (4, 4))
OBSERVATIONS = {"vector": spaces.Box(-1, 1, (16,)), "board": spaces.Dict(board=BOARD, table=TABLE)}
LEFT_TO_THE_MACHINE = {"device", "precision", "threads", "subprocesses"}


def env_for(agent, observations="vector"):
    """Episodes that terminate, under a long time limit."""

    def factory():
        actions = spaces.Discrete(2) if agent == "dqn" else spaces.Box(-1, 1, (2,))
        return Scripted(
            OBSERVATIONS[observations], actions, script=lambda env, action: {"reward": np.sum(action)}
        )

    return {"name": factory, "max_episode_steps": 1000}


def trained(env, agent, **settings):
    return rlplug.train(env=env, agent=agent, steps=40, eval_episodes=0, diagnose=False, **settings)


@pytest.mark.parametrize("case", ["vector", "board", "init"])
@pytest.mark.parametrize("name", ["dqn", "ppo", "sac"])
def test_giving_a_value_that_the_config_shows_changes_nothing(name, case):
    env = env_for(name, "board" if case == "board" else "vector")
    settings = {"init": trained(env, {"name": name, "gamma": 0.9})} if case == "init" else {}
    run = trained(env, name, **settings)
    shown = run.config["agent"]
    undecided = {option for option, value in shown.items() if value in (None, "auto")}
    assert undecided <= LEFT_TO_THE_MACHINE | {
        "target_kl",
        "grids",
        "padding",
        "row_arch",
        "set_key",
    }  # for which null means none

    assert same_agents(trained(env, shown, **settings), run)
    assert same_agents(trained(env, name, gamma=run.config["gamma"], **settings), run)
    for option, value in shown.items():
        agent = rlplug.make_agent({"name": name, option: value}, env, steps=40, **settings)
        assert agent.config == run.agent.config, option


@pytest.mark.parametrize("name", ["dqn", "ppo", "sac"])
def test_null_and_auto_ask_for_the_default(name):
    env = env_for(name, "board")
    given = {"name": name, "network": "auto", "net_arch": None, "learning_rate": None, "layer_norm": None}
    assert rlplug.make_agent(given, env).config == rlplug.make_agent(name, env).config


def test_a_variants_own_default_outranks_the_one_for_the_task():
    class Variant(Dqn):
        class Config(Dqn.Config):
            tau: float = 0.3

    config = rlplug.make_agent(Variant, env_for("dqn", "board")).config
    assert (config.tau, config.batch_size) == (0.3, 32)


def test_float_matrices_beside_a_board_are_convolved_only_if_asked_for():
    def n_boards(**options):
        weights = rlplug.make_agent({"name": "dqn", **options}, env_for("dqn", "board")).network.weights()
        return sum(name.startswith("filters") for name in weights)

    assert (n_boards(), n_boards(network="board"), n_boards(grids=["obs['board']", "obs['table']"])) == (
        1,
        1,
        2,
    )


def test_exploration_goes_on_from_the_source_unless_it_is_given():
    env = env_for("ppo")
    ppo, sac = trained(env, "ppo").agent, trained(env, "sac").agent
    assert same(rlplug.make_agent("ppo", env, init=ppo).log_std.value, ppo.log_std.value)
    assert rlplug.make_agent("sac", env, init=sac).alpha == sac.alpha != pytest.approx(0.01)
    given = rlplug.make_agent({"name": "ppo", "log_std_init": -3}, env, init=ppo)
    assert given.log_std.value.tolist() == [-3, -3]
    assert same(given.actor.weights(), ppo.actor.weights())
    assert rlplug.make_agent({"name": "sac", "ent_coef": "auto_0.5"}, env, init=sac).alpha == pytest.approx(
        0.5
    )
    with pytest.raises(rlplug.RlplugError, match="log_std_init has 3 values for 2"):
        rlplug.make_agent({"name": "ppo", "log_std_init": [0, 0, 0]}, env)


@pytest.mark.parametrize(("settings", "gamma"), [({}, 0.8), ({"gamma": 0.99}, 0.99)])
def test_a_sources_run_level_discount_holds_unless_another_is_given(settings, gamma):
    common = {"env": "FrozenLake-v1", "agent": "tabular-q", "steps": 300, "eval_episodes": 1}
    run = rlplug.train(init=rlplug.train(gamma=0.8, **common), **common, **settings)
    assert run.config["gamma"] == run.config["agent"]["gamma"] == run.summary["gamma"] == gamma
    optimum = rlplug.solve("FrozenLake-v1", gamma=gamma).start_value
    assert run.evaluate(episodes=1).optimal_value == pytest.approx(optimum)


@pytest.mark.parametrize(
    ("options", "settings", "gamma"), [({}, {}, 0.9), ({"gamma": 0.8}, {}, 0.8), ({}, {"gamma": 0.7}, 0.7)]
)
def test_a_sources_own_discount_holds_unless_another_is_given(options, settings, gamma):
    env = env_for("dqn")
    source = rlplug.make_agent({"name": "dqn", "gamma": 0.9}, env)
    assert rlplug.make_agent({"name": "dqn", **options}, env, init=source, **settings).replay.gamma == gamma
