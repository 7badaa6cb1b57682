"""Where memory, finite_horizon and init meet comparisons, searches and a user's own loop."""

import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted
from rlplug import RlplugError

LAKE = {"env": "FrozenLake-v1", "steps": 30, "eval_episodes": 1}


class Taught(rlplug.StepAgent):
    def act(self, obs, mask=None):
        return 0

    def observe(self, transition):
        pass

    def imitate(self, demonstrations):
        pass

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def train(**settings):
    return rlplug.train(agent="tabular-q", **LAKE | settings)


def rows(*folders):
    return [(run.env, run.agent) for run in rlplug.compare(runs=folders).runs]


def test_finished_runs_share_no_row_if_memory_or_the_horizon_differs(tmp_path):
    settings = [{}, {"memory": True}, {"finite_horizon": True}]
    runs = [
        train(env="CartPole-v1", seed=seed, out=tmp_path / str(seed), **how)
        for seed, how in enumerate(settings)
    ]
    assert rows(*(run.path for run in runs)) == [
        ("CartPole-v1 finite_horizon=false", "tabular-q memory=false"),
        ("CartPole-v1 finite_horizon=false", "tabular-q memory=true"),
        ("CartPole-v1 finite_horizon=true", "tabular-q"),
    ]


def test_finished_runs_share_a_row_if_they_started_from_the_same_weights(tmp_path):
    source = train(out=tmp_path / "old").path
    train(out=tmp_path / "cold")
    train(init=source, seed=1, out=tmp_path / "whole")
    train(init=source, seed=2).save(tmp_path / "saved")
    train(init=source, seed=3, out=tmp_path / "resumed", stop_at=5)
    train(init=source, seed=4, out=tmp_path / "repeated", stop_at=5)
    rlplug.resume(source, steps=60)
    rlplug.resume(tmp_path / "resumed")
    train(init=source, seed=4, out=tmp_path / "repeated")
    train(init=source, seed=5, out=tmp_path / "later")

    found = rows(*(tmp_path / name for name in ("cold", "whole", "saved", "resumed", "repeated")))
    assert len(set(found[1:])) == 1 and found[0] != found[1]
    assert len(set(rows(tmp_path / "whole", tmp_path / "later"))) == 2


def test_an_agents_own_option_called_memory_stays_its_own_in_a_comparison():
    class Remembering(Taught):
        class Config(Taught.Config):
            memory: int = 7

    run = rlplug.compare(agents=[{"name": Remembering, "memory": 50}], seeds=1, workers=0, **LAKE).runs[0]
    assert run.config["agent"]["memory"] == 50 and run.config["memory"] is False


def test_the_best_config_of_a_search_keeps_memory_off_where_its_init_has_it(tmp_path):
    source = train(memory=True, out=tmp_path / "old").path
    search = {"trials": 1, "seeds": 1, "confirm_seeds": 2}
    rlplug.tune(init=source, memory=False, workers=0, tune=search, out=tmp_path / "search", **LAKE)
    assert rlplug.train(tmp_path / "search" / "best.yaml").config["memory"] is False


def test_an_impossible_setting_is_named_where_no_agent_is():
    with pytest.raises(RlplugError, match="the limit is 50,000"):
        rlplug.train(env=Scripted(spaces.Discrete(10**5)), memory=True)


def test_a_teacher_is_not_shown_observations_in_other_units_than_it_learned_in():
    teacher = train(env="CartPole-v1")
    with pytest.raises(RlplugError, match="this run is behind NormalizeObservation"):
        rlplug.make_agent("dqn", "CartPole-v1", init=teacher, wrappers=["NormalizeObservation"])


@pytest.mark.parametrize(
    ("agent", "env"), [("ppo", "Pendulum-v1"), ("sac", "Pendulum-v1"), ("dqn", "MountainCar-v0")]
)
def test_explore_checks_its_observation(agent, env):
    obs = rlplug.make_env(env).reset(seed=0)[0]
    with pytest.raises(RlplugError, match="In this call, obs"):
        rlplug.make_agent(agent, env).explore(obs * np.nan)
    with pytest.raises(RlplugError, match=r"agent\.wrap\(env\)"):
        rlplug.make_agent(agent, env, memory=True).explore(obs)


@pytest.mark.parametrize(
    ("shape", "dtype", "how"),
    [((6, 6), np.int8, "imitated"), ((40, 40, 1), np.uint8, "imitated"), ((9, 4), np.float32, "took over")],
)
def test_weights_are_not_taken_over_where_other_bounds_change_what_a_network_sees(shape, dtype, how):
    old, new = (Scripted(spaces.Box(0, top, shape, dtype)) for top in (3, 4))
    heir = rlplug.make_agent(
        Taught, new, init={"name": rlplug.make_agent(Taught, old), "same_units": True}, steps=5
    )
    assert heir.task.started_from["how"] == how


def test_a_float_grid_that_is_convolved_on_request_is_imitated_under_other_bounds():
    old, new = (Scripted(spaces.Box(0, top, (6, 6))) for top in (3, 4))
    agent = {"name": "dqn", "network": "board", "net_arch": [8], "batch_size": 2}
    init = {"name": rlplug.make_agent(agent, old), "same_units": True}
    assert rlplug.make_agent(agent, new, init=init, steps=5).task.started_from["how"] == "imitated"
