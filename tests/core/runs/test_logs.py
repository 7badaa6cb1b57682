"""Warm starts from a CSV file or a DataFrame, and from sources in other units."""

import gymnasium
import numpy as np
import pandas
import pytest
from gymnasium import spaces

import rlplug
from helpers import Scripted, quick, write
from rlplug import RlplugError

LOG = """\
time,episode,inside,outside,action,reward,terminated
08:00,a,20.5,3,0.25,-1.5,false
08:00,b,18,4,1,-2,false
09:00,a,21,5,0,-1,TRUE
09:00,b,19,6,0.5,-3,false
10:00,b,20,7,,,
"""
# Each step's observation, action, reward, next observation, and whether it terminated.
STEPS = [
    ([20.5, 3], [0.25], -1.5, [21, 5], False),
    ([21, 5], [0], -1, [21, 5], True),
    ([18, 4], [1], -2, [19, 6], False),
    ([19, 6], [0.5], -3, [20, 7], False),
]


class Keeping(rlplug.StepAgent):
    """Keeps what it is shown."""

    def imitate(self, demonstrations):
        self.shown = demonstrations

    def act(self, obs, mask=None):
        return np.float32([0])

    def observe(self, transition):
        pass


def room(highest=40):
    return Scripted(spaces.Box(-20, highest, (2,)), spaces.Box(0, 1))


def shown(log, **options):
    init = {
        "name": write("log.csv", log) if isinstance(log, str) else log,
        "observation": ["inside", "outside"],
    }
    steps = rlplug.make_agent(Keeping, room, init=init | options).shown
    return [(s.obs.tolist(), s.action.tolist(), s.reward, s.next_obs.tolist(), s.terminated) for s in steps]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (LOG, {}),
        ("\ufeff" + LOG.replace("\n", "\r\n") + ",,,,,,\r\n\r\n", {}),
        (LOG.replace(",", " , "), {}),
        (LOG.replace(",", ";").replace(".", ","), {"delimiter": ";", "decimal": ","}),
        (LOG.replace("action", "power").replace("episode", "day"), {"action": "power", "episode": "day"}),
    ],
)
def test_a_file_gives_its_steps(text, options):
    assert shown(text, **options) == STEPS


def test_a_data_frame_gives_the_same_steps_and_a_run_from_it_loads():
    frame = pandas.read_csv(write("log.csv", LOG))
    assert shown(frame) == shown(frame.convert_dtypes()) == STEPS
    init = {"name": frame, "observation": ["inside", "outside"]}
    rlplug.train(env=room, agent=quick("ppo"), init=init, steps=8, eval_episodes=0, out="run")
    assert rlplug.load("run", env=room).summary["init"]["steps"] == 4


def test_a_last_action_without_its_outcome_is_left_out_and_flags_part_episodes():
    log = "inside,outside,action,reward,truncated\n1,1,0,0,0\n2,2,0,0,1\n3,3,0,0,0\n4,4,0,0,0\n"
    assert [(step[0], step[3]) for step in shown(log)] == [([1, 1], [2, 2]), ([3, 3], [4, 4])]


def test_a_dict_takes_its_columns_by_key():
    env = Scripted(spaces.Dict(z=spaces.Box(0, 9, (2,)), a=spaces.Discrete(3)), spaces.Box(0, 1))
    log = write("log.csv", "x,y,mode,action,reward,terminated\n4,5,2,1,0,1\n")
    init = {"name": log, "observation": {"z": ["x", "y"], "a": "mode"}}
    [step] = rlplug.make_agent(Keeping, env, init=init).shown
    np.testing.assert_equal(step.obs, {"z": [4, 5], "a": 2})


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LOG, {"observation": "inside"}, "hold the observation. It needs 2"),
        (LOG, {"episode": "day"}, "no column 'day' for init.episode"),
        (LOG.replace("episode", "Episode"), {}, "no column 'episode'"),
        (LOG.replace("time", "inside"), {}, "several columns 'inside'"),
        (LOG.replace(",", ";"), {}, "init.delimiter"),
        (LOG.replace("20.5", "20,5"), {}, "line 2 .* more cells"),
        (LOG.replace("20.5", '"20,5"'), {}, "line 2 .* inside is '20,5'.*init.decimal"),
        (LOG, {"decimal": ","}, "line 2 .* inside is '20.5'"),
        (LOG.replace("0.25", ""), {}, "line 2 .* action is empty"),
        (LOG.replace("TRUE", "2"), {}, "line 4 .* true or false"),
        (LOG.replace("time", "°"), {"encoding": "ascii"}, "init.encoding"),
        (LOG.partition("\n")[0], {}, "holds no step"),
        (LOG.replace("0.25", "25"), {}, r"action\[0\] runs from 0 to 25, where .* 0 to 1"),
        ("inside,outside,action,reward\n293,3,0,0\n294,4,0,0\n", {}, r"obs\[0\] runs from 293 to 294"),
    ],
)
def test_a_log_that_could_be_misread_is_refused(text, options, message):
    with pytest.raises(RlplugError, match=message):
        shown(text, **options)


def test_other_bounds_are_refused_unless_the_units_are_declared_the_same():
    rlplug.evaluate(lambda obs, mask: np.float32([1]), room, 1, record="data")
    with pytest.raises(RlplugError, match=r"obs\[0\] has the bounds -20 to 40, where .* -20 to 60"):
        rlplug.make_agent(Keeping, room(60), init="data")
    assert len(rlplug.make_agent(Keeping, room(60), init={"name": "data", "same_units": True}).shown) == 5


class Kelvin(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return obs + 273


@pytest.mark.parametrize("wrapper", [Kelvin, {"name": "RescaleObservation", "min_obs": -1.0, "max_obs": 1.0}])
def test_a_run_behind_another_wrapper_of_observations_is_refused(wrapper):
    def train(wrappers, **settings):
        how = {"env": "MountainCar-v0", "agent": "tabular-q", "steps": 5, "eval_episodes": 0}
        return rlplug.train(**how, wrappers=wrappers, **settings)

    behind, plain = train([wrapper], out="run"), train([])
    for source in (behind, "run"):
        with pytest.raises(RlplugError, match="was trained behind (Kelvin|RescaleObservation)"):
            train([], init=source)
    with pytest.raises(RlplugError, match="this run is behind"):
        train([wrapper], init=plain)
    rewards = {"name": "ClipReward", "max_reward": 1}
    assert train([wrapper, rewards], init="run").summary["init"]["how"] == "took over"
