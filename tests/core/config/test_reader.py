import codecs
import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlplug
from helpers import same_agents, write
from rlplug import RlplugError
from rlplug.config.reader import read_config, read_setting
from rlplug.config.run import RunConfig, merged_settings

CLEAN = "env: FrozenLake-v1\nsteps: 2000\nagent: {name: tabular-q, learning_rate: 0.0003}\nexploration: epsilon-greedy\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.yaml", codecs.BOM_UTF8 + CLEAN.encode()),
        ("crlf.yaml", CLEAN.replace("\n", "\r\n").encode()),
        ("with spaces/my config.YML", CLEAN.encode()),
        (
            "case.yaml",
            CLEAN.replace("FrozenLake-v1", "frozenlake").replace("tabular-q", "Tabular_Q").encode(),
        ),
        ("quoted.yaml", CLEAN.replace("2000", '"2e3"').replace("0.0003", "'3e-4'").encode()),
        ("numbers.yaml", CLEAN.replace("2000", "2_000").replace("0.0003", "3e-4").encode()),
        (
            "a.toml",
            codecs.BOM_UTF8
            + b'env = "FrozenLake-v1"\r\nsteps = 2e3\r\n[agent]\r\nname = "tabular-q"\r\nlearning_rate = 3e-4\r\n',
        ),
        (
            "a.json",
            b'{"env": "FrozenLake-v1", "steps": 2e3, "agent": {"name": "tabular-q", "learning_rate": 3e-4}}',
        ),
    ],
)
def test_a_config_as_people_save_it_gives_the_same_run(name, content):
    write(name, "").write_bytes(content)
    clean, saved = rlplug.train(write("clean.yaml", CLEAN)), rlplug.train(name)
    assert saved.config == clean.config
    assert same_agents(saved, clean)


def test_numbers_are_numbers_at_any_depth():
    data = read_config(write("a.yaml", "a: {b: [{c: 3e-4}, 1e5, 100_000]}"))
    assert data == {"a": {"b": [{"c": 0.0003}, 100000, 100000]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: a\nagent: b\ngama: 0.9", "Did you mean gamma"),
        ("env: a\nagent: b\nenv: c", 'line 3: found duplicate key "env"'),
        ("env: a\n\tagent: b", "line 2"),
        ("- env", "should hold settings"),
        ("env: !!python/object/apply:os.getcwd []", "line 1"),
        ("env: {size: 1}", "needs a name"),
        ("env: a\nagent: b\nsteps: 1.5", "steps = 1.5"),
        ("env: a\nagent: b\nsteps: true", "whole number"),
        ("env: a\nagent: b\ngamma: 0,9", "gamma = '0,9'"),
        ("agent: a", "env is required"),
        ("a: " + "[" * 5000, "nested more than 32"),
        ("# " + "x" * 300_000, "larger than 256 KiB"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(25)),
            "expands",
        ),
        ("a: &a [*a]", "nested"),
    ],
    ids=range(14),
)
def test_a_bad_config_names_its_fault(text, message):
    with pytest.raises(RlplugError, match=message):
        rlplug.train(write("bad.yaml", text))


def test_a_missing_or_utf16_file_is_named():
    with pytest.raises(RlplugError, match="Cannot read the config nowhere.yaml"):
        read_config("nowhere.yaml")
    Path("wide.yaml").write_text(CLEAN, encoding="utf-16")
    with pytest.raises(RlplugError, match="Save it as UTF-8"):
        read_config("wide.yaml")


def test_another_name_replaces_the_entry_and_the_same_name_keeps_it():
    config = {"env": "breakfast", "agent": {"name": "tabular-q", "bins": 3}}
    assert merged_settings(config, {"agent": "dqn"})["agent"] == "dqn"
    assert merged_settings(config, {"agent": "Tabular_Q"})["agent"]["bins"] == 3
    merged = merged_settings(config, {"agent": "dqn"}, ["agent.net_arch=[8, 8]", "seed=3"])
    assert (merged["agent"], merged["seed"]) == ({"name": "dqn", "net_arch": [8, 8]}, 3)
    assert config["agent"] == {"name": "tabular-q", "bins": 3}
    with pytest.raises(RlplugError, match="should look like"):
        read_setting("agent.gamma")


FRAGMENTS = st.sampled_from(
    [
        *"{}[],:-?\n\t '\"#|>=.",
        "env",
        "agent",
        "name",
        "steps",
        ": ",
        "&a ",
        "*a",
        "<<: ",
        "!!int ",
        "!!set ",
        "!!omap ",
        "1e999",
        "2027-13-45",
        "0x",
        "%YAML 9.9\n---\n",
        "\\U",
        "\0",
    ]
)


@given(
    st.one_of(st.lists(FRAGMENTS, max_size=20).map("".join).map(str.encode), st.binary(max_size=40)),
    st.sampled_from(["yaml", "toml"]),
)
def test_any_bytes_end_in_a_config_or_in_our_error(content, suffix):
    Path(f"any.{suffix}").write_bytes(content)
    with contextlib.suppress(RlplugError):
        assert isinstance(RunConfig.parse(read_config(f"any.{suffix}"), "config"), RunConfig)


@pytest.mark.parametrize("no", ["no", '"false"', "False"])
def test_an_environments_options_arrive_as_what_was_meant(no):
    config = write(
        "a.yaml",
        f"env: {{name: FrozenLake-v1, is_slippery: {no}, max_episode_steps: 1e1}}\nagent: value-iteration",
    )
    run = rlplug.train(config)
    assert (run.summary["mean_return"], run.make_env().spec.max_episode_steps) == (1, 10)
    with pytest.raises(RlplugError, match="is_slippery = 'a bit': should be of type bool"):
        rlplug.train(config, overrides=["env.is_slippery=a bit"])
