"""A run of format 2 resumes with its environment's state."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np

import rlplug

SAMPLE = Path(__file__).parent / "stateful_format2"


class Syllabus:
    def __init__(self):
        self.level, self.scores = 0, []


class School(gymnasium.Env):
    """Each reward depends on a nested object, an alias, an array and a generator, which all outlive an episode."""

    observation_space, action_space = gymnasium.spaces.Discrete(4), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.syllabus, self.counts, self.rng = Syllabus(), np.zeros(2), np.random.default_rng(0)
        self.rooms = [{"visits": 0}, {"visits": 100}]
        self.room = self.rooms[0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        self.syllabus.level = len(self.syllabus.scores) // 5
        self.room = self.rooms[min(self.syllabus.level, 1)]
        self.room["visits"] += 1
        return 0, {}

    def step(self, action):
        self.age += 1
        self.counts[action] += 1
        visits = sum(room["visits"] for room in self.rooms) + self.room["visits"]
        reward = self.syllabus.level * action + (self.counts[1] + visits) / 100 + self.rng.random()
        if self.age == 3:
            self.syllabus.scores.append(float(reward))
        return self.age, reward, self.age == 3, False, {}


def test_a_format_2_run_resumes_with_its_environments_state():
    """Release 0.2.0 stopped this run at step 30. `expected.json` has the returns of its unbroken run."""
    shutil.copytree(SAMPLE, "run")
    assert json.loads(Path("run/run.json").read_text())["format"] == 2
    run = rlplug.resume("run", env=School)
    returns = [row["mean_return"] for row in run.metrics if row["episodes"]]
    assert returns == json.loads(Path("run/expected.json").read_text()) and len(returns) == 30
    assert not [note for note in run.summary["notes"] if "could not keep" in note or "fresh episodes" in note]
