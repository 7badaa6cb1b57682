"""Training under constraints. How well the deep agents learn is measured by benchmarks/bench_constraints.py."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import quick, same_agents, without_timings
from rlplug import RlplugError
from rlplug.training.multipliers import MultiplierController


class Shop(gymnasium.Env):
    """Offers the values 1 to 8 in turn, each at a cost of 1. The best within a limit of n are the n highest."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(2)

    def __init__(self, reward_unit=1.0, cost_unit=1.0, chance=1.0):
        self.reward_unit, self.cost_unit, self.chance = reward_unit, cost_unit, chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offer = 0
        return 0, {}

    def step(self, action):
        self.offer += 1
        is_charged = action and self.np_random.random() < self.chance
        info = {"cost": self.cost_unit} if is_charged else {}
        return self.offer, self.offer * int(action) * self.reward_unit, self.offer == 8, False, info


def train(limit=3, steps=4000, **settings):
    usual = {"env": Shop, "agent": {"name": "tabular-q", "gamma": 0, "learning_rate": 0.5}, "diagnose": False}
    return rlplug.train(**usual | settings, steps=steps, constraints={"cost": limit})


def curve(run, name):
    return [row[name] for row in run.metrics if row[name] is not None]


def test_it_finds_the_optimum_whatever_the_units():
    plain = train()
    assert (plain.summary["mean_return"], plain.summary["info"]["cost"]) == (6 + 7 + 8, 3)
    assert plain.summary["kept_limits"] and plain.summary["notes"] == []
    scaled = train(3 / 1024, env={"name": Shop, "reward_unit": 4096.0, "cost_unit": 1 / 1024})
    assert scaled.summary["mean_return"] == 21 * 4096
    assert np.array(curve(scaled, "multiplier/cost")) / 2**22 == pytest.approx(
        curve(plain, "multiplier/cost")
    )


def test_each_of_two_limits_gets_its_multiplier():
    class Halves(Shop):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"early": action * (self.offer <= 4), "late": action * (self.offer > 4)}

    agent = {"name": "tabular-q", "gamma": 0, "learning_rate": 0.5}
    run = rlplug.train(
        env=Halves, agent=agent, steps=4000, constraints={"early": 2, "late": 1}, diagnose=False
    )
    assert run.summary["mean_return"] == 3 + 4 + 8


def test_a_limit_that_nothing_keeps_gives_the_nearest_policy_and_says_so():
    summary = train(-1, 1000).summary
    assert (summary["kept_limits"], summary["info"]["cost"]) == (False, 0)
    assert "No policy was shown to keep the limits" in summary["notes"][0]


def test_a_limit_of_zero_can_be_kept():
    summary = train(0, 1000).summary
    assert (summary["kept_limits"], summary["constraints"]["cost"]["verdict"]) == (True, "kept")


def test_a_limit_that_never_binds_changes_nothing():
    free = rlplug.train(env=Shop, agent=quick("dqn"), steps=200, diagnose=False)
    slack = train(100, 200, agent=quick("dqn"))
    assert slack.agent.q_values(3).tolist() == free.agent.q_values(3).tolist()
    assert not any(curve(slack, "multiplier/cost")) and slack.summary["kept_limits"]


@pytest.mark.parametrize("binds_from", [0, 60])
@pytest.mark.parametrize("right", [0.1, 1, 30])
def test_the_controller_finds_the_multiplier_of_a_learner_that_lags(right, binds_from):
    controller, cost = MultiplierController(1), np.array([2.0])
    for check in range(100):
        multiplier = controller.update(cost - 1, np.ones(1), check / 100, integrates=True)
        cost = (cost + (2 / (1 + multiplier / right) if check >= binds_from else 0)) / 2
    assert cost == pytest.approx(1, abs=0.25 if binds_from else 0.05)


class Stubborn(rlplug.StepAgent):
    """It takes every offer."""

    def act(self, obs, mask=None):
        return 1

    def observe(self, transition):
        pass

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def test_any_agent_is_given_the_penalised_reward():
    seen = []

    class Watching(Stubborn):
        def observe(self, transition):
            seen.append((transition.next_obs - transition.reward, self.task.multipliers[0]))

    train(3, 200, agent=Watching)
    penalties, multipliers = np.array(seen).T
    assert penalties == pytest.approx(multipliers) and multipliers[-1] > 0


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_cost_above_the_limit_is_not_confirmed_by_luck(seed):
    env = {"name": Shop, "chance": 0.03 / 8}
    assert train(0.02, 1600, env=env, agent=Stubborn, seed=seed).summary["kept_limits"] is not True


@pytest.mark.parametrize("agent", ["tabular-q", quick("dqn"), quick("ppo", n_envs=2)])
def test_a_resumed_run_equals_an_unbroken_one(agent):
    settings = {"env": {"name": Shop, "chance": 0.5}, "agent": agent}
    whole = train(1, 400, **settings, out="whole")
    train(1, 400, **settings, stop_at=150, out="run")
    resumed = rlplug.resume("run", env=Shop)
    assert any(curve(whole, "multiplier/cost"))
    assert without_timings(resumed.metrics) == without_timings(whole.metrics)
    assert same_agents(resumed, whole)
    assert same_agents(*(rlplug.load(path, checkpoint="last") for path in ("run", "whole")))


def test_validation_does_not_change_the_multipliers():
    runs = train(3, 800), train(3, 800, eval_every=130, eval_episodes=3)
    assert curve(runs[0], "multiplier/cost") == curve(runs[1], "multiplier/cost")


def test_a_target_counts_only_within_the_limits():
    summary = train(3, 4000, target_return=15).summary
    assert summary["status"] == "reached target" and summary["info"]["cost"] <= 3


def test_tabular_q_steps_an_environment_that_has_a_model():
    run = rlplug.train(
        env="FrozenLake-v1", agent="tabular-q", steps=500, constraints={"prob": 0.1}, diagnose=False
    )
    assert run.summary["loop"] == "env.step" and any(curve(run, "multiplier/prob"))


def test_a_misspelt_key_ends_the_run_early():
    with pytest.raises(RlplugError, match="'costs'. Did you mean cost") as raised:
        rlplug.train(env=Shop, agent=Stubborn, steps=100_000, constraints={"costs": 1})
    assert raised.value.run.steps == 10_000


class SafetyShop(Shop):
    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, info.get("cost", 0.0), terminated, truncated, {}


@pytest.mark.parametrize("options", [{}, {"max_episode_steps": 20}])
@pytest.mark.parametrize("wrappers", [[], ["RecordEpisodeStatistics"]])
def test_safety_gymnasiums_step_gives_the_same_run(options, wrappers):
    train(3, 300, env={"name": SafetyShop, **options}, wrappers=wrappers, stop_at=100, out="run")
    six, five = rlplug.resume("run", env=SafetyShop), train(3, 300, env={"name": Shop, **options})
    assert curve(six, "multiplier/cost") == curve(five, "multiplier/cost")
    assert six.summary["notes"] == five.summary["notes"]
