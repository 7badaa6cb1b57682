"""The value of a secret reaches its constructor, and nothing else."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlplug
from rlplug import errors
from rlplug.cli.main import main
from rlplug.config.run import RunConfig
from rlplug.config.secrets import reveal_secrets
from rlplug.config.stored import config_as_data
from tests.helpers import same_agents, write

pytestmark = pytest.mark.filterwarnings("ignore:The observer tracker failed")

PLANT = """
import gymnasium, rlplug
from gymnasium.envs.toy_text import FrozenLakeEnv

def check(*values):
    assert all(type(value) is str and "hunter2" in value for value in values), "a wrong secret"

class Plant(FrozenLakeEnv):
    def __init__(self, api_key, url, site, fails=False):
        super().__init__(is_slippery=False)
        self.api_key = api_key
        check(api_key, url, site)
        self.fails = fails

    def step(self, action):
        if self.fails:
            raise ConnectionError(f"{self.api_key} was refused")
        return super().step(action)

class Signed(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env, headers, site):
        gymnasium.utils.RecordConstructorArgs.__init__(self, headers=headers, site=site)
        super().__init__(env)
        check(headers["Authorization"], site)

class Asking(rlplug.StepAgent):
    class Config(rlplug.StepAgent.Config):
        site: str
        patience: float = 0.5

    def act(self, obs, mask=None):
        check(self.config.site)
        return 1

    def observe(self, transition): ...
    def state_dict(self): return {}
    def load_state_dict(self, state): ...

class Tracker(rlplug.Observer):
    class Config(rlplug.Observer.Config):
        authToken: str

    def start(self, run_config, path):
        check(self.config.authToken)
        (path / "tracked.txt").write_text(repr([run_config, self.config]))
        raise ConnectionError(f"{self.config.authToken} was refused")

gymnasium.register("Plant-v0", Plant, max_episode_steps=5)
rlplug.register("wrapper", "signed", Signed)
rlplug.register("agent", "asking", Asking)
rlplug.register("observer", "tracker", Tracker)
"""
CONFIG = """
env: {name: Plant-v0, api_key: hunter2-a, url: "db://me:hunter2-b@host/x", site: {$env: SITE}}
wrappers: [{name: signed, headers: {Authorization: Bearer hunter2-c}, site: {$env: SITE}}]
agent: {name: asking, site: {$env: SITE}}
observers: [{name: tracker, authToken: hunter2-d}]
steps: 20
eval_episodes: 2
"""
AGAIN = {
    "RLPLUG_ENV_API_KEY": "hunter2-new",
    "RLPLUG_ENV_URL": "db://me:hunter2-newer@host/x",
    "RLPLUG_WRAPPERS_0_HEADERS_AUTHORIZATION": "hunter2-c",
    "RLPLUG_OBSERVERS_0_AUTH_TOKEN": "hunter2-d",
}


@pytest.fixture(autouse=True)
def plant(monkeypatch):
    monkeypatch.setattr(errors, "_redacted", set())
    monkeypatch.setenv("SITE", "hunter2-site")
    write("plant.py", PLANT)
    write("plant.yaml", CONFIG)


@pytest.fixture
def command(monkeypatch, capfd):
    """Runs a command in this process, and gives all that it printed."""

    def run(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["rlplug", *words, "--plugin", "plant.py"])
        with pytest.raises(SystemExit) as exited:
            main()
        printed = "".join(capfd.readouterr())
        assert exited.value.code == code and "hunter2" not in printed, printed
        return printed

    return run


def leaks(folder):
    paths = [*Path(folder).rglob("*")]
    assert len(paths) > 3
    return [
        path
        for path in paths
        if "hunter2" in str(path) or (path.is_file() and b"hunter2" in path.read_bytes())
    ]


def stored(options):
    return config_as_data(RunConfig.parse({"env": {"name": "Plant-v0", **options}}, "config"))["env"]


def test_no_file_and_no_output_holds_a_secret(command):
    ranges = "tune={trials: 1, seeds: 1, confirm_seeds: 1, ranges: {agent.patience: [0.1]}}"
    command("train", "plant.yaml", "--dry-run")
    assert "***" in command("train", "plant.yaml", "--out", "out/train")
    assert "*** was refused" in command(
        "train", "plant.yaml", "--set", "env.fails=true", "--out", "out/bad", code=1
    )
    command("tune", "plant.yaml", "--set", ranges, "--workers", "0", "--out", "out/tune")
    grid = ["--set", "env.sweep={fails: [false, true]}", "--seeds", "1", "--workers", "0"]
    command("compare", "plant.yaml", *grid, "--out", "out/compare", code=1)
    command("compare", "out/train", "--out", "out/runs")
    assert "authToken=<secret>" in Path("out/train/tracked.txt").read_text()
    assert leaks("out") == []


def test_a_later_command_asks_for_the_secret_and_takes_another(command, monkeypatch):
    command("train", "plant.yaml", "--stop-at", "5", "--out", "run")
    for verb in ("eval", "play", "resume", "train"):
        assert "Set the environment variable RLPLUG_" in command(verb, "run", code=2)
    for name, value in AGAIN.items():
        monkeypatch.setenv(name, value)
    command("eval", "run", "--set", "env.api_key=hunter2-typed", "--record", "run/episodes-v0")
    resumed = rlplug.resume("run", plugins=["plant.py"], env={"api_key": {"$env": "SITE"}})
    assert json.loads(Path("run/run.json").read_text())["resumes"][0]["changed"] == []
    assert "hunter2" not in repr([resumed, resumed.config, resumed.agent.config]) and leaks("run") == []

    monkeypatch.setenv("RLPLUG_ENV_URL", "hunter2-alone")
    assert "should hold all of db://me:***@host/x" in command("eval", "run", code=2)


@pytest.mark.parametrize("number", [1, 2])
def test_an_old_run_uses_the_secret_that_it_holds_and_writes_it_nowhere(number):
    class Client(rlplug.Observer):
        class Config(rlplug.Observer.Config):
            password: str

        def start(self, run_config, path):
            seen.append([self.config.password, run_config["observers"][0]["password"]])

    seen = []
    rlplug.register("observer", "client", Client)
    sample = Path(__file__).parents[1] / f"runs/format{number}/tabular-q"
    record = json.loads(Path(shutil.copytree(sample, "old"), "run.json").read_text())
    record["config"]["observers"] = [{"name": "client", "password": "hunter2"}]
    write("old/run.json", json.dumps(record))
    run = rlplug.load("old")
    run.save("copy")
    assert same_agents(run, rlplug.load(sample)) and "hunter2" not in repr(run.config)
    rlplug.resume("old", steps=run.config["steps"] + 10)
    assert seen == [["hunter2", {"$env": "RLPLUG_OBSERVERS_0_PASSWORD"}]]
    assert leaks("old") == leaks("copy") == []


NAMES = [
    "api_key",
    "apiKey",
    "APIKEY",
    "x-api-key",
    "auth_token",
    "token",
    "hf_token",
    "password",
    "db_password",
    "PGPASSWORD",
    "passphrase",
    "secret",
    "client_secret",
    "aws_secret_access_key",
    "key",
    "plant_key",
    "api_keys",
    "api_key_2",
    "credentials",
    "Authorization",
]


@given(
    st.recursive(
        st.sampled_from([{name: "hunter2"} for name in NAMES])
        | st.sampled_from(["https://me:hunter2@host", "redis://:a@hunter2@host:1", "host=h password=hunter2"])
        | st.sampled_from(["https://host/?a=1&key=hunter2", "--url=https://host/?token=hunter2"]),
        lambda inner: st.lists(inner, min_size=1, max_size=2) | st.tuples(inner) | st.builds(dict, a=inner),
        max_leaves=4,
    )
)
def test_a_secret_is_hidden_at_any_depth_and_reaches_a_worker(option):
    config = RunConfig.parse({"env": {"name": "Plant-v0", "option": option}}, "config")
    assert "hunter2" not in repr(config) + json.dumps(config_as_data(config))
    assert reveal_secrets(pickle.loads(pickle.dumps(config)).env.options, "") == {"option": option}


def test_ordinary_options_are_stored():
    options = {
        "n_keys": 3,
        "has_key": True,
        "obs_key": "camera1",
        "max_tokens": 64,
        "secret": 7,
        "key": "image",
    }
    options |= {"filter_keys": ["a1"], "pad_token": "<pad>", "password_length": 8, "api_key": None}
    options |= {
        "token_file": "t.txt",
        "api_key_file": "k.txt",
        "url": "http://me@host:80/a?b=c",
        "monkey": "M1",
    }
    options |= {"door_key": {"$text": "K1"}}
    assert stored(options) == {"name": "Plant-v0", **options}


def test_a_number_as_a_password_is_hidden():
    assert stored({"password": 1234})["password"] == {"$env": "RLPLUG_ENV_PASSWORD"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"env": {"api_key": "hunter2"}},
        {"env": "CartPole-v1", "wrappers": {"name": "signed", "password": "hunter2"}},
        {"env": "CartPole-v1", "agent": {"name": "dqn", "gamma": {"$env": "SITE"}}},
        {"env": "CartPole-v1", "overrides": "env.password=hunter2"},
        {"env": "CartPole-v1", "steps": 1, "overrides": ["steps.password=hunter2"]},
        {"env": "CartPole-v1", "overrides": ["env.password=*hunter2"]},
        {"env": "CartPole-v1", "overrides": ["env={password: hunter2, password: hunter2}"]},
    ],
)
def test_a_mistake_does_not_show_a_secret(arguments):
    with pytest.raises(rlplug.RlplugError) as raised:
        rlplug.train(**arguments)
    assert "hunter2" not in str(raised.value)
