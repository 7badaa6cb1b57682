import csv
import io

import numpy as np
import pytest
from PIL import Image

import rlplug
from rlplug import RlplugError
from rlplug.views.text import Table


def test_the_table_names_things_and_puts_the_optimum_beside_q():
    rlplug.train(env="breakfastcoffee", agent="tabular-q", steps=10**6, out="run")
    rows = rlplug.table("run").records()
    assert sum(row["visits"] for row in rows) == 10**6
    [start] = [row for row in rows if row["state"] == "owner asleep, coffee not started" and row["greedy"]]
    assert start["action"] == "wake"
    assert start["Q*"] == pytest.approx(rlplug.solve("breakfastcoffee").start_value)
    assert start["Q"] == pytest.approx(start["Q*"], abs=0.1)


def test_the_trace_shows_arithmetic_that_holds():
    agent = {"name": "tabular-q", "learning_rate": 0.5, "initial_q": 2}
    run = rlplug.train(env="CliffWalking-v1", agent=agent, gamma=0.9, steps=100, eval_episodes=0, out="run")
    for update in run.agent.first_updates():
        assert update.new == pytest.approx(0.5 * update.old + 0.5 * (update.reward + 0.9 * update.next_value))
    rows = rlplug.table("run", trace=True).rows
    assert len(rows) == 20
    assert rows[0][1] == "(3, 0)"
    assert rows[0][3] in (
        "(1 - 0.5) * 2 + 0.5 * (-1 + 0.9 * 2) = 1.4",
        "(1 - 0.5) * 2 + 0.5 * (-100 + 0.9 * 2) = -48.1",
    )


def test_a_table_is_refused_where_there_are_no_states_to_list():
    with pytest.raises(RlplugError, match="needs a tabular agent"):
        rlplug.table(rlplug.train(env="CartPole-v1", agent="dqn", steps=10))


def test_the_plot_shows_the_curve_and_the_grid():
    run = rlplug.train(env="CliffWalking-v1", agent="tabular-q", steps=300_000)
    picture = rlplug.plot(run, "plot.png")
    curve, grid, _ = picture.subfigs[0].axes
    assert list(curve.lines[0].get_ydata()) == [row["mean_return"] for row in run.metrics if row["episodes"]]
    assert {"loss", "value", "action (share)"} <= {axes.get_ylabel() for axes in picture.subfigs[1].axes}
    arrows = [text.get_text()[0] for text in grid.texts]
    assert "".join(arrows[24:]) == "→" * 11 + "↓↑" + "H" * 10 + "G"
    assert Image.open("plot.png").width > 600


def test_an_episode_plays_in_the_terminal_a_window_and_a_gif(capsys):
    run = rlplug.train(env={"name": "breakfastcoffee", "dawdle_chance": 0}, agent="value-iteration")
    assert rlplug.play(run) == 10
    printed = capsys.readouterr().out
    assert (printed.count("Q: wait"), printed.count("Breakfast is served")) == (5, 1)
    assert rlplug.play(run, gif="episode.gif") == 10
    assert Image.open("episode.gif").n_frames == 6
    assert rlplug.play(run, window=True, max_steps=1) == 0


def test_an_episode_is_saved_in_the_format_that_the_suffix_names():
    imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
    run = rlplug.train(env={"name": "breakfastcoffee", "dawdle_chance": 0}, agent="value-iteration")
    rlplug.play(run, gif="episode.gif")
    rlplug.play(run, gif="my episode.MP4")
    header, *frames = imageio_ffmpeg.read_frames("my episode.MP4")
    assert (header["codec"], len(frames)) == ("h264", 6)
    expected = Image.open("episode.gif").convert("RGB")
    first = Image.frombytes("RGB", header["size"], frames[0]).crop((0, 0, *expected.size))
    assert np.abs(np.float32(first) - np.float32(expected)).mean() < 5
    with pytest.raises(RlplugError, match=r"as \.webm\. Use \.gif or \.mp4"):
        rlplug.play(run, gif="episode.webm")


def test_text_stays_text_everywhere():
    table = Table(["label", "score"], [["=1+1", -1.5], ["<script>\x1b[2J[red]", np.float64(2)]])
    assert [row[0] for row in csv.reader(io.StringIO(table.csv()))][1] == "'=1+1"
    assert "-1.5" in table.csv().split(",")[2]
    assert "<script>" not in table._repr_html_()
    assert "<script>\\x1b[2J[red]" in repr(table)
