import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import load_file, save_file

import rlplug
from helpers import Scripted, quick, same_agents, write
from rlplug import RlplugError
from rlplug.authoring.sameness import same
from rlplug.runs.tensors import _checksum, read_state, write_state

STORED = sorted(Path(__file__).parent.glob("format*/*"))


def saved_run(agent="tabular-q", **settings):
    return rlplug.train(
        **{
            "env": "CartPole-v1",
            "agent": quick(agent),
            "steps": 200,
            "eval_episodes": 1,
            "out": "run",
            **settings,
        }
    )


def last_checkpoint():
    return max(Path("run/checkpoints").glob("step-*"))


def edit_record(change):
    record = json.loads(Path("run/run.json").read_text())
    change(record)
    Path("run/run.json").write_text(json.dumps(record))


STATES = st.recursive(
    st.one_of(
        st.none(),
        st.integers(),
        st.floats(allow_nan=False),
        st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=3),
        arrays.arrays(
            st.sampled_from(["?", "i4", "u1"]), arrays.array_shapes(min_dims=0, min_side=0, max_side=3)
        ).map(np.transpose),
    ),
    lambda parts: st.one_of(
        st.lists(parts, max_size=3),
        st.tuples(parts),
        st.dictionaries(st.sampled_from(["a", "a/b", "$array", "tree", 1, (1, 2)]), parts, max_size=3),
    ),
)


@given(STATES)
def test_any_state_comes_back_as_it_was(state):
    write_state(Path("state"), {"state": state}, resumable=True)
    assert same(read_state(Path("state"), resumable=True), {"state": state})


@pytest.mark.parametrize("agent", ["tabular-q", "dqn"])
def test_a_damaged_checkpoint_ends_in_a_run_or_in_our_error(agent):
    saved_run(agent, env="Taxi-v4")
    path = last_checkpoint()
    whole, tensors = path.read_bytes(), load_file(path)

    def mangled(node, rng):
        if isinstance(node, dict | list) and node and rng.random() < 0.85:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            node[key] = mangled(node[key], rng)
            return node
        return rng.choice([None, -1, 10**13, 1.5, "x", [], {}, {"$array": "tree"}, {"$pieces": ["../x"]}])

    @given(st.randoms(use_true_random=False), st.booleans())
    def check(rng, in_tree):
        if in_tree:
            tree = mangled(json.loads(tensors["tree"].tobytes()), rng)
            arrays = {**tensors, "tree": np.frombuffer(json.dumps(tree).encode(), np.uint8)}
            checksums = json.dumps({name: _checksum(array) for name, array in arrays.items()})
            save_file(arrays, path, {"format": "3", "checksums": checksums})
        else:
            content = bytearray(whole)
            content[rng.randrange(2000)] = rng.randrange(256)
            path.write_bytes(content)
        with contextlib.suppress(RlplugError):
            assert isinstance(rlplug.load("run"), rlplug.Run)

    check()


def test_a_refusal_says_what_is_wrong_with_the_folder():
    saved_run(steps=400, stop_at=100)
    rlplug.resume("run")
    last_checkpoint().write_bytes(last_checkpoint().read_bytes()[:3000])
    with pytest.raises(RlplugError, match=r"damaged or cut short(.|\n)*Delete it to fall back"):
        rlplug.load("run")
    assert rlplug.load("run", checkpoint="previous").steps < 400
    last_checkpoint().unlink()
    edit_record(lambda record: record["config"]["agent"].update(name="sarsa@gone"))
    with pytest.raises(RlplugError, match="needs the agent 'sarsa@gone'"):
        rlplug.load("run")
    edit_record(lambda record: record.update(format=4))
    with pytest.raises(RlplugError, match="newer rlplug"):
        rlplug.load("run")


@pytest.mark.parametrize("verb", ["eval", "play", "resume", "table"])
def test_a_strangers_folder_imports_nothing(verb, command, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())  # as under `python -m`
    write("trap.py", "open('sprung', 'w')")
    saved_run(stop_at=50)
    edit_record(
        lambda record: (
            record["config"]["env"].update(name="trap:CartPole-v1"),
            record.update(imports=["trap.py"]),
        )
    )
    assert "--plugin trap.py" in command(verb, "run", code=2).err
    assert not Path("sprung").exists()


def test_nothing_is_overwritten():
    first = saved_run()
    with pytest.raises(RlplugError, match="already holds results"):
        saved_run(seed=1)
    with pytest.raises(RlplugError, match="holds a run"):
        rlplug.compare(envs="CartPole-v1", agents="random", out="run")
    assert same_agents(first, rlplug.load("run"))


def test_loading_to_act_needs_no_replay_and_no_environment():
    run = saved_run("dqn", env=lambda: rlplug.make_env("CartPole-v1"), steps=20_000)
    shutil.rmtree("run/checkpoints/pieces")
    loaded, obs = rlplug.load("run"), np.full(4, 0.1)
    assert same(loaded.agent.q_values(obs), run.agent.q_values(obs))
    with pytest.raises(RlplugError, match=r"load\(path, env=\.\.\.\)"):
        loaded.evaluate()
    assert rlplug.load("run", env="CartPole-v1").evaluate(2).returns == run.evaluate(2).returns


@pytest.mark.parametrize("agent", ["dqn", "sb3-dqn"])
def test_normalisation_comes_along_and_is_frozen(agent):
    class Swinging(Scripted):
        """Shows 90 and 110 by turns, so the mean is 100 and the deviation 10."""

        def reset(self, **arguments):
            return np.float32([90]), super().reset(**arguments)[1]

        def step(self, action):
            _, _, *rest = super().step(action)
            return np.float32([90 + 20 * (self.age % 2)]), float(action == self.age % 2), *rest

    space, readings = spaces.Box(-200, 200, (1,)), np.float32([[70], [95], [110], [140]])
    settings = {"overrides": ["agent.normalize=true"], "eval_episodes": 0}
    run = saved_run(agent, env=Swinging(space, length=999), **settings)
    loaded, trained = rlplug.load("run").agent, np.array([*map(run.agent.q_values, readings)])
    rlplug.evaluate(loaded, Scripted(space), 3)
    assert same([*map(loaded.q_values, readings)], [*trained])
    edit_record(lambda record: record["config"]["agent"].update(normalize=False))
    by_hand = np.array([*map(rlplug.load("run").agent.q_values, (readings - 100) / 10)])
    assert trained == pytest.approx(by_hand, abs=0.03 * float(np.ptp(by_hand, axis=0).max()))


def test_an_agent_that_cannot_be_saved_says_so_before_it_trains():
    class Forgetful(rlplug.QAgent):
        def q_values(self, obs):
            return np.zeros(2)

        def observe(self, transition):
            pass

    env = Scripted()
    with pytest.raises(RlplugError, match="does not define state_dict"):
        rlplug.train(env=env, agent=Forgetful, out="run")
    assert env.steps == 0


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_stored_run_of_any_format_opens_whole(folder):
    """These folders are never regenerated: later releases must open what earlier ones wrote."""
    shutil.copytree(folder, "run")
    run, expected = rlplug.load("run"), json.loads(Path("run/expected.json").read_text())
    for obs, outputs in expected:
        obs = obs if isinstance(obs, int) else np.array(obs, run.agent.task.observation_space.dtype)
        found = (
            run.agent.q_values(obs)
            if hasattr(run.agent, "q_values")
            else run.agent.policy(np.random.default_rng(0))(obs, None)
        )
        assert np.ravel(found) == pytest.approx(outputs, abs=2e-3)
    assert len(run.metrics) == len(Path("run/metrics.csv").read_text().splitlines()) - 1
    assert len(run.evaluate(1).returns) == 1
    if run.agent.learns:
        assert rlplug.resume("run", steps=run.steps + 64).steps >= run.steps + 64
