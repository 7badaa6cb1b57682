import hashlib
import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlplug
from helpers import Scripted, quick, same_agents
from rlplug import RlplugError
from rlplug.cli.main import app

SMALL = {"net_arch": [16]}
DQN = {"name": "dqn", **SMALL}


class Lock(gymnasium.Env):
    """Five steps on a dial, where only the rule's action pays. Amounts count if they are near enough."""

    observation_space = spaces.Discrete(4)

    def __init__(self, actions="choice", masked=False):
        self.action_space = spaces.Discrete(6) if actions == "choice" else spaces.Box(10, 16)
        self.info = {"action_mask": np.int8([1, 1, 1, 1, 1, 0])} if masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.dial = 0, int(self.np_random.integers(4))
        return self.dial, self.info

    def step(self, action):
        wanted = amount(self.dial, None) if self.action_space.shape else rule(self.dial, None)
        reward = float(np.abs(action - wanted).sum() < 0.4)
        self.age, self.dial = self.age + 1, int(self.np_random.integers(4))
        return self.dial, reward, self.age == 5, False, self.info


def rule(obs, mask):
    return (3 * obs + 1) % 5


def amount(obs, mask):
    return np.float32([11 + rule(obs, mask)])


def train(env=Lock, **settings):
    return rlplug.train(env=env, **{"steps": 300, "eval_episodes": 10, "diagnose": False} | settings)


def digest(folder):
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.*")))).digest()


def _sb3(name):
    return quick(name, **{} if "recurrent" in name else {"policy_kwargs": SMALL})


@pytest.mark.parametrize(
    ("agent", "actions"),
    [
        *(
            ("tabular-q", "choice"),
            (DQN, "choice"),
            (DQN | {"replay": False}, "choice"),
            ("ppo", "choice"),
            ("ppo", "amount"),
        ),
        *(({"name": "sac", **SMALL, "batch_size": 16}, "amount"), (_sb3("sb3-dqn"), "choice")),
        *((_sb3("sb3-maskable-ppo"), "choice"), (_sb3("sb3-sac"), "amount")),
    ],
    ids=lambda given: given["name"] if isinstance(given, dict) else given,
)
def test_an_agent_imitates_a_rule_keeps_it_and_hands_it_on(agent, actions, tmp_path):
    env = {"name": Lock, "actions": actions, "masked": actions == "choice"}
    first = train(env, agent=agent, init=rule if actions == "choice" else amount, steps=400, out=tmp_path)
    assert first.summary["mean_return"] == 5
    assert first.summary["init"].items() >= {"how": "imitated", "steps": 400}.items()

    before = digest(tmp_path)
    second = train(env, init=tmp_path, steps=40, seed=1)
    assert second.summary["init"]["how"] == "took over" and second.summary["agent"] == first.summary["agent"]
    assert second.summary["mean_return"] == 5 and second.summary["training_return"] > 1.5
    assert digest(tmp_path) == before


def test_taking_over_brings_weights_and_statistics_and_leaves_the_source_alone():
    how = {"env": "CartPole-v1", "wrappers": ["NormalizeObservation"], "eval_episodes": 1}
    source, twin = (train(agent=DQN, memory=2, **how) for _ in range(2))
    heir = rlplug.make_agent(None, init=source, steps=300, **how)
    heir.task.observation_space.seed(0)
    seen = heir.task.observation_space.sample()
    np.testing.assert_array_equal(heir.q_values(seen), source.agent.q_values(seen))
    assert heir.steps == 0

    later = train(init=source, **how)
    assert (later.summary["init"]["how"], later.summary["updates"]) == ("took over", (300 - 28) // 4)
    assert same_agents(source, twin)
    np.testing.assert_equal(later.agent.task.wrapper_statistics, source.agent.task.wrapper_statistics)
    with pytest.raises(RlplugError, match="behind 1 NormalizeObservation"):
        train("CartPole-v1", init={"name": source, "same_units": True})


def test_another_shape_or_kind_or_library_is_imitated():
    from stable_baselines3 import PPO

    source = train(agent="tabular-q", init=rule)
    other = train(agent={"name": "tabular-q", "double": True}, init=source.agent)
    assert other.summary["mean_return"] == 5 and "its double is False" in other.summary["notes"][0]
    model = PPO("MlpPolicy", Lock(), seed=0)
    student = rlplug.make_agent("tabular-q", Lock, init=model, steps=200)
    assert [*map(student.act, range(4))] == [*model.predict(np.arange(4), deterministic=True)[0]]


def test_a_resume_is_exact_and_does_not_need_the_source(tmp_path):
    train(agent="tabular-q", init=rule, out=tmp_path / "source")
    how = {"agent": DQN, "init": tmp_path / "source"}
    whole = train(**how)
    train(**how, out=tmp_path / "run", stop_at=50)
    shutil.rmtree(tmp_path / "source")
    resumed = rlplug.resume(tmp_path / "run", env=Lock)
    assert same_agents(whole, resumed) and resumed.summary["init"] == whole.summary["init"]


def test_an_sb3_agent_keeps_its_lessons_over_a_resume(tmp_path):
    train(agent=_sb3("sb3-dqn"), init=rule, steps=100, out=tmp_path, stop_at=50)
    resumed = rlplug.resume(tmp_path, env=Lock)
    assert resumed.steps >= 100 and len(resumed.agent.lessons["advice"]) == 100


def test_a_comparison_starts_its_learners_from_init_and_notices_another_source(tmp_path, without_figures):
    def reused():
        how = {"env": "FrozenLake-v1", "steps": 20, "seeds": 1, "eval_episodes": 1, "workers": 0}
        found = rlplug.compare(agents=["tabular-q", "random"], init=source, out=tmp_path / "out", **how)
        assert [bool(run.summary["init"]) for run in found.runs] == [True, False]
        assert [run.summary["gamma"] for run in found.runs] == [0.9, 0.9]
        return found.runs[0].reused

    source = tmp_path / "source"
    train("FrozenLake-v1", out=source, steps=50, gamma=0.9)
    assert [reused(), reused()] == [False, True]
    rlplug.resume(source, steps=100)
    assert not reused()


def test_commands_record_a_dataset_and_start_from_it(tmp_path, capfd):
    import minari

    def cli(*words):
        app([*map(str, words)], standalone_mode=False)

    run = train("Taxi-v4", agent="value-iteration", out=tmp_path / "run", steps=1)
    cli("eval", run.path, "--episodes", 4, "--record", tmp_path / "data", "--json")
    dataset = minari.MinariDataset(tmp_path / "data" / "data")
    assert (
        np.mean([episode.rewards.sum() for episode in dataset])
        == json.loads(capfd.readouterr().out)["mean_return"]
    )
    assert all(episode.terminations[-1] and episode.infos["action_mask"].shape[1] == 6 for episode in dataset)

    cli("train", "--env", "Taxi-v4", "--init", tmp_path / "data", "--steps", 1, "--out", tmp_path / "student")
    student = rlplug.load(tmp_path / "student")
    assert student.evaluate(4).returns == run.evaluate(4).returns
    with pytest.raises(RlplugError, match="is there already"):
        run.evaluate(record=tmp_path / "data")


class Keeping(rlplug.StepAgent):
    """Keeps what it is shown."""

    uses_masks = True

    def state_dict(self):
        return {}

    def imitate(self, demonstrations):
        self.shown = demonstrations

    def act(self, obs, mask=None):
        return self.task.actions.action(0)

    def observe(self, transition):
        pass


_PARTS = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.Box(-2, 2, (2,)),
        spaces.MultiBinary(2),
        spaces.Box(0, 255, (32, 32, 3), np.uint8),
    ]
)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(_PARTS | st.tuples(_PARTS, _PARTS).map(spaces.Tuple) | _PARTS.map(lambda part: spaces.Dict(a=part)))
def test_a_recorded_episode_comes_back_as_it_was_played(tmp_path_factory, space):
    actions, played = spaces.Dict(a=spaces.Discrete(2, start=3), b=spaces.Box(0, 1)), []

    def policy(obs, mask):
        played.append((obs, {"a": 3 + len(played) % 2, "b": np.float32([len(played) / 8])}))
        return played[-1][1]

    env = Scripted(space, actions, length=3, script=lambda env, action: {"reward": 0.1 * env.age})
    folder = tmp_path_factory.mktemp("dataset")
    rlplug.evaluate(policy, env, 2, record=folder)
    shown = rlplug.make_agent(Keeping, env, init=folder, gamma=0.5).shown
    np.testing.assert_equal([(step.obs, step.advice) for step in shown], played)
    assert [step.terminated for step in shown] == [False, False, True] * 2
    assert [step.later_return for step in shown[3:]] == pytest.approx([0.275, 0.35, 0.3])


def test_a_teacher_advises_legal_actions_and_sometimes_another_is_played():
    shown = rlplug.make_agent(
        Keeping, {"name": Lock, "masked": True}, init=lambda obs, mask: 5, steps=200
    ).shown
    assert {step.advice for step in shown} == {0}
    assert 5 < sum(step.action != 0 for step in shown) < 40 and all(step.action != 5 for step in shown)


def test_a_dataset_by_its_id_is_checked_step_by_step(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = minari.data_collector.EpisodeBuffer(
        observations=[0, 1, 2], actions=[1, 9], rewards=[0, 0], terminations=[0, 1], truncations=[0, 0]
    )
    with pytest.warns(UserWarning):
        dataset = minari.create_dataset_from_buffers("lock/log-v0", [episode], Lock())
    for init in ("lock/log-v0", dataset):
        with pytest.raises(RlplugError, match="at step 1 of episode 0, the action is .*9"):
            train(init=init)
    metadata = Path(tmp_path, "lock/log-v0/data/metadata.json")
    metadata.write_text(json.dumps({"env_spec": json.dumps({"id": "A-v0", "entry_point": "os:abort"})}))
    with pytest.raises(RlplugError, match="does not state its spaces"):
        train(init="lock/log-v0")


def test_what_cannot_be_started_from_is_refused_with_the_reason(tmp_path):
    parts = {"a": spaces.Discrete(2), "b": spaces.Box(0, 1, (3,))}
    source = rlplug.make_agent("tabular-q", Scripted(spaces.Dict(parts)))
    (tmp_path / "model.zip").touch()
    for how, message in [
        (
            {"env": Scripted(spaces.Dict(parts | {"b": spaces.Box(0, 1, (4,))}))},
            r"obs\['b'\] is .*\(3,\).* has .*\(4,\)",
        ),
        ({"env": Scripted(spaces.Dict(a=parts["a"]))}, r"has the parts obs\['a'\], obs\['b'\], where"),
        ({"env": Scripted(spaces.Dict(parts), spaces.Discrete(3))}, r"action is Discrete\(2\)"),
        ({"init": "randm"}, "Did you mean random"),
        ({"init": "dqn"}, "knows nothing before it is trained"),
        ({"init": tmp_path}, "holds no run"),
        ({"init": tmp_path / "model.zip"}, "is a file"),
        ({"init": object()}, "is no run, agent"),
        ({"init": rule, "agent": "random"}, "does not learn"),
        (
            {"init": rule, "agent": type("Plain", (Keeping,), {"imitate": None})},
            "cannot imitate",
        ),
        ({"init": None, "agent": source, "env": Scripted(spaces.Dict(parts))}, "give it as init="),
    ]:
        with pytest.raises(RlplugError, match=message):
            train(**{"init": source, "out": tmp_path / "out"} | how)
    assert not (tmp_path / "out").exists()


def test_an_agent_from_a_users_own_loop_is_saved_loaded_and_trained_on(tmp_path):
    env, agent = gymnasium.make("CartPole-v1"), rlplug.make_agent(DQN, "CartPole-v1", steps=200)
    obs, _ = env.reset(seed=0)
    for _ in range(60):
        action = agent.explore(obs)
        after, reward, terminated, truncated, _ = env.step(action)
        ends = {"terminated": terminated, "truncated": truncated}
        agent.observe(
            rlplug.Transition(
                obs=obs, action=action, action_index=action, reward=reward, next_obs=after, **ends
            )
        )
        obs = env.reset()[0] if terminated else after
    rlplug.save(agent, tmp_path)
    loaded = rlplug.load(tmp_path)
    np.testing.assert_array_equal(loaded.agent.q_values(obs), agent.q_values(obs))
    assert (
        loaded.steps == 60 and loaded.evaluate(2).returns == rlplug.evaluate(agent, "CartPole-v1", 2).returns
    )
    assert train("CartPole-v1", init=tmp_path, steps=10).summary["init"]["how"] == "took over"
    with pytest.raises(RlplugError, match="already holds results"):
        rlplug.save(agent, tmp_path)
    with pytest.raises(RlplugError, match="with init"):
        rlplug.resume(tmp_path)
