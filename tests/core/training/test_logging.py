import csv
from pathlib import Path

import pytest

import rlplug
from rlplug import RlplugError
from stateful import Long


def logging(**values):
    class Logging(rlplug.QAgent):
        def q_values(self, obs):
            self.log(asked=1)
            return [0.0, 0.0]

        def observe(self, transition):
            self.log(**values, number=self.explorer.step)

        state_dict = load_state_dict = lambda self, *state: {}

    return Logging


class Counting(rlplug.Exploration):
    def select(self, choice):
        self.log(progress=choice.progress)
        return 0


def test_logged_values_are_averaged_at_their_steps_and_reach_every_view():
    told = []

    class Keeping(rlplug.Observer):
        def metrics(self, row):
            told.append(row)

    objects = {"env": Long, "agent": logging(), "exploration": Counting}
    settings = objects | {"env": {"name": Long, "length": 7}, "steps": 2000, "eval_every": 999}
    run = rlplug.train(**settings, observers=[Keeping])
    logged = [row for row in run.metrics if row["number"] is not None]
    assert [row["number"] for row in logged] == [step + 2.5 for step in range(0, 2000, 4)]
    assert all(abs(row["step"] - row["number"]) < 2 for row in logged)
    assert logged[250]["progress"] == pytest.approx(0.5, abs=0.003)
    assert sum(row["episodes"] for row in run.metrics) == 2000 // 7
    assert [row["number"] for row in told] == [row["number"] for row in run.metrics]
    assert [axes.get_ylabel() for axes in rlplug.plot(run).axes].count("number") == 1
    rlplug.train(**settings, stop_at=777, out="run")
    rlplug.resume("run", **objects)
    stored = [row["number"] for row in csv.DictReader(Path("run/metrics.csv").read_text().splitlines())]
    assert [float(number) for number in stored if number] == [row["number"] for row in logged]


@pytest.mark.parametrize(
    "values", [{"step": 1}, {"=1+1": 1}, {"loss": "high"}, {f"n{n}": 0 for n in range(101)}]
)
def test_what_cannot_be_a_curve_is_refused(values):
    with pytest.raises(RlplugError, match="log"):
        rlplug.train(env="CartPole-v1", agent=logging(**values), steps=1)
