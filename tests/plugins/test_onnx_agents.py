"""Exported agents beside the agents themselves, and what export says or refuses."""

import json
import pickle
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C

import rlplug
from helpers import ROOT, Scripted, python, quick
from rlplug import RlplugError, nn
from rlplug.cli.main import main
from rlplug_sb3 import from_sb3

VECTOR = spaces.Box(-1, 1, (3,))
NESTED = spaces.Dict(
    arm=spaces.Tuple([spaces.Box(-np.inf, np.inf, (2,)), spaces.MultiBinary(2)]),
    day=spaces.Discrete(3, start=1),
)
CAMERA = spaces.Dict(camera=spaces.Box(0, 255, (36, 36, 3), np.uint8), gear=spaces.Discrete(3))
FIVE, ORDERS = spaces.Discrete(5, start=-2), spaces.MultiDiscrete([3, 4])
FORCES = spaces.Box(np.float32([-2, 7, 100]), np.float32([2, 7, 300]))
MIXED = spaces.Dict(force=FORCES, gear=spaces.Discrete(3), lights=spaces.MultiBinary(1))
PPO = {"name": "ppo", "n_steps": 32, "n_epochs": 1}

SERVICE = """
import pickle, sys
sys.modules.update(dict.fromkeys(["rlplug", "numba", "torch", "gymnasium", "onnx"]))
import numpy as np, onnxruntime

results = {}
for file, steps in pickle.load(open("inputs.pickle", "rb")).items():
    session = onnxruntime.InferenceSession(file)
    rows = len(next(iter(steps[0].values())))
    memory = {i.name: np.zeros((rows, i.shape[1]), np.float32) for i in session.get_inputs() if i.name == "memory"}
    for step in steps:
        outputs = session.run(None, step | memory)
        memory = {name: outputs[-1] for name in memory}
        results.setdefault(file, []).append(dict(zip((o.name for o in session.get_outputs()), outputs)))
pickle.dump(results, open("outputs.pickle", "wb"))
"""


class Noise(Scripted):
    """Random rewards, and random masks for discrete dimensions of these `sizes`."""

    def __init__(self, observations, actions, sizes=()):
        super().__init__(observations, actions, script=lambda env, action: {"reward": env.np_random.normal()})
        self.sizes = sizes

    def info(self):
        rng = self.np_random
        flags = [(rng.random(size) < 0.4) | (np.arange(size) == rng.integers(size)) for size in self.sizes]
        return {"action_mask": np.concatenate(flags)} if flags else {}


def trained(agent, *problem, steps=64, **config):
    return rlplug.train(env=lambda: Noise(*problem), agent=agent, steps=steps, eval_episodes=0, **config)


def named(root, value):
    if isinstance(value, dict | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: array for key, part in parts for name, array in named(f"{root}.{key}", part).items()}
    return {root: np.asarray(value)}


def played(run, episodes=6):
    """For each step of some episodes: a batch of the graph's inputs, and one of the agent's own actions."""
    env, inputs, actions = run.make_env(), [[] for _ in range(5)], [[] for _ in range(5)]
    for seed in range(episodes):
        (obs, info), policy = env.reset(seed=seed), run.agent.policy(np.random.default_rng())
        for step in range(5):
            action = policy(obs, mask := info.get("action_mask"))
            inputs[step].append(named("obs", obs) | ({} if mask is None else {"mask": mask}))
            actions[step].append(named("action", action))
            obs, *_, info = env.step(action)
    return [
        [{name: np.array([row[name] for row in rows]) for name in rows[0]} for rows in side]
        for side in (inputs, actions)
    ]


def holds_float64(file):
    graph = onnx.shape_inference.infer_shapes(onnx.load(file)).graph
    types = [value.type.tensor_type.elem_type for value in graph.value_info]
    return onnx.TensorProto.DOUBLE in types + [constant.data_type for constant in graph.initializer]


def action_of(file, **inputs):
    return onnxruntime.InferenceSession(file).run(None, inputs)[0]


class Actor(nn.DeepAgent, rlplug.StepAgent):
    """A stranger's agent, which ignores masks. A critic picks among the actor's action and its opposite."""

    def __init__(self, task, config):
        super().__init__(task, config)
        self.actor = nn.Network(task, 5, self.rng, config, output_scale=5)
        self.critic = nn.Network(task, 1, self.rng, config, n_extra=2, output_scale=5)

    def observe(self, transition):
        pass

    def act(self, obs, mask=None):
        outputs = np.asarray(self.actor.one(obs))[0]
        candidates = np.array([np.tanh(outputs[:2]), -np.tanh(outputs[:2])])
        best = int(np.argmax(self.critic([obs, obs], candidates)))
        return self.task.actions.compose([outputs[2:].argmax(), 1 if outputs[0] > 0 else 0], candidates[best])


def own_module(shape, n_outputs):
    return torch.nn.Sequential(
        torch.nn.Linear(shape[0], 8), torch.nn.GELU(), torch.nn.Dropout(), torch.nn.Linear(8, n_outputs)
    )


class Attending(torch.nn.Module):
    """Each number is a token. Its weights are partly frozen, as a pretrained encoder's are."""

    def __init__(self, shape, n_outputs):
        super().__init__()
        self.embed, self.head = torch.nn.Linear(1, 8), torch.nn.Linear(8 * shape[0], n_outputs)
        self.encoder = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).requires_grad_(False)
        self.attention = torch.nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        tokens = self.encoder(self.embed(x[..., None]))
        return self.head(self.attention(tokens, tokens, tokens)[0].flatten(1))


def test_each_agent_gives_its_own_actions_in_a_process_that_has_only_onnxruntime(monkeypatch):
    # This test compares the actions itself, so export's own check can be shorter.
    monkeypatch.setattr("rlplug_onnx.episodes.PLAYED_STEPS", 64)
    monkeypatch.setattr("rlplug_onnx.episodes.SAMPLED_EPISODES", 8)
    sys.path.append(str(ROOT / "examples/rlplug-c51"))
    from rlplug_c51.agent import C51

    rlplug.register("network", "own", own_module)
    rlplug.register("network", "attending", Attending)
    in_obs = spaces.Dict(x=VECTOR, action_mask=spaces.Box(np.int8([0, 0, 0, 0, 1]), 1, dtype=np.int8))
    runs = {
        "table": trained("tabular-q", NESTED, ORDERS, [12], steps=600),
        "table with memory": trained("tabular-q", spaces.Discrete(2), FIVE, steps=300, memory=True),
        "random table": trained({"name": "tabular-q", "initial_q": "random"}, spaces.MultiDiscrete([9, 9]), FIVE),
        "dqn": trained(quick("dqn"), NESTED, ORDERS, [3, 4]),
        "dqn with a camera": trained(quick("dqn"), CAMERA, FIVE, [5], steps=16),
        "actor with a board": trained({"name": Actor, "network": "board"}, spaces.Dict(cells=spaces.Box(0, 99, (4, 5), np.int64), x=VECTOR), MIXED),
        "own module": trained(quick("dqn", network="own"), in_obs, FIVE, steps=16),
        "attention": trained(PPO | {"network": "attending"}, VECTOR, FORCES, steps=32),
        "table with bins": trained("tabular-q", spaces.Tuple([VECTOR, spaces.Box(-np.inf, np.inf, (1,))]), FIVE, [5], steps=600),
        "ppo": trained(PPO, NESTED, MIXED, [3, 2], memory=True, finite_horizon=True, wrappers=[{"name": "TimeLimit", "max_episode_steps": 5}]),
        "ppo with a joint mask": trained(PPO, VECTOR, ORDERS, [12]),
        "sac": trained({"name": "sac", "batch_size": 8, "learning_starts": 48}, NESTED, FORCES),
        "c51": trained({"name": C51, "atoms": 5}, VECTOR, FIVE, [5]),
        "actor": trained(Actor, NESTED, MIXED, [3, 2]),
        "sb3-dqn": trained(quick("sb3-dqn"), NESTED, ORDERS, [12]),
        "sb3-sac": trained(quick("sb3-sac", normalize=True), VECTOR, MIXED),
        "sb3-maskable-ppo": trained(quick("sb3-maskable-ppo"), CAMERA, ORDERS, [3, 4], steps=32),
        "sb3-recurrent-ppo": trained(quick("sb3-recurrent-ppo"), VECTOR, FORCES, steps=32),
    }  # fmt: skip
    inputs, wanted = {}, {}
    for name, run in runs.items():
        file = f"{name}.onnx"
        assert rlplug.export(run, file).why_not_played is None
        onnx.checker.check_model(file, full_check=True)
        assert not holds_float64(file), name
        inputs[file], wanted[file] = played(run)
    Path("inputs.pickle").write_bytes(pickle.dumps(inputs))
    python("-c", SERVICE)
    for file, steps in pickle.loads(Path("outputs.pickle").read_bytes()).items():
        first = next(iter(steps[0]))
        assert len(np.unique([step[first] for step in steps])) > 1, file
        for found, actions in zip(steps, wanted.pop(file), strict=True):
            for name, action in actions.items():
                np.testing.assert_allclose(found[name], action, 1e-5, 1e-5, err_msg=file, strict=True)
    assert not wanted


@pytest.mark.parametrize("space", [spaces.Box(-0.7, 0.3, (1,)), spaces.Box(-np.inf, np.inf, (1,))])
def test_a_table_keeps_its_bins_to_the_last_digit(space):
    agent = trained("tabular-q", space, FIVE, steps=600).agent
    rlplug.export(agent, "table.onnx")
    edges = np.float32([*np.arange(-1.2, 0.8, 0.1), *np.sinh(np.arange(-9, 9) * 0.6) / 4, 1e9, -1e9])
    obs = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])[:, None]
    wanted = [*map(agent.act, obs)]
    assert len(set(wanted)) > 2
    assert action_of("table.onnx", obs=obs).tolist() == wanted


def test_the_command_exports_an_optimal_policy(monkeypatch, capsys):
    rlplug.train(env="FrozenLake-v1", agent="value-iteration", eval_episodes=0, out="run")
    monkeypatch.setattr(sys, "argv", ["rlplug", "export", "run", "out/policy.onnx", "--json"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert json.loads(capsys.readouterr().out)["inputs"] == {"obs": "int64 (batch)"}
    solution = rlplug.solve("FrozenLake-v1")
    states = np.array([*map(solution.model.observation, range(solution.model.n_states))])
    assert action_of("out/policy.onnx", obs=states).tolist() == solution.policy.tolist()


def test_a_model_from_sb3_is_exported_and_left_as_it_was():
    model = A2C("MlpPolicy", "Pendulum-v1", seed=0, use_sde=True, policy_kwargs={"squash_output": True})
    obs = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)
    wanted = model.predict(obs, deterministic=True)[0]
    assert "without its environment" in str(rlplug.export(from_sb3(model), "policy.onnx"))
    np.testing.assert_allclose(action_of("policy.onnx", obs=obs), wanted, atol=1e-5)
    assert not model.policy.training


def rule(obs, mask):
    return np.tanh(obs.ravel()[-1:])


def pendulum(*wrappers, **config):
    return rlplug.train(
        env="Pendulum-v1", wrappers=list(wrappers), agent=rule, steps=50, eval_episodes=0, **config
    )


def test_a_normaliser_goes_into_the_graph_and_other_wrappers_are_named():
    rescale = {"name": "RescaleAction", "min_action": -1, "max_action": 1}
    run = pendulum("NormalizeObservation", "NormalizeReward", rescale, "ClipAction")
    with pytest.warns(UserWarning, match="innermost first: RescaleAction. Leave out NormalizeObservation"):
        rlplug.export(run, "policy.onnx")
    raw, normalised = (env.reset(seed=3)[0] for env in (gymnasium.make("Pendulum-v1"), run.make_env()))
    np.testing.assert_allclose(action_of("policy.onnx", obs=raw[None])[0], run.agent.act(normalised), 1e-5)


def test_a_normaliser_beneath_another_wrapper_leaves_its_statistics_in_the_file():
    run = pendulum("NormalizeObservation", {"name": "FrameStackObservation", "stack_size": 2})
    with pytest.warns(UserWarning, match="NormalizeObservation, FrameStackObservation"):
        assert rlplug.export(run, "policy.onnx").inputs == {"obs": "float32 (batch, 2, 3)"}
    facts = {entry.key: json.loads(entry.value) for entry in onnx.load("policy.onnx").metadata_props}
    assert facts["statistics"][0]["var"] == run.make_env().get_wrapper_attr("obs_rms").var.tolist()


def test_a_run_is_exported_without_its_environment():
    trained("tabular-q", VECTOR, FIVE, wrappers=["FlattenObservation", "RecordEpisodeStatistics"], out="run")
    with pytest.warns(UserWarning, match="innermost first: FlattenObservation.$"):
        done = rlplug.export("run", "policy.onnx")
    assert "came from Python" in done.why_not_played
    assert done.checked_steps == 256


class SeldomRandom(rlplug.StepAgent):
    def observe(self, transition):
        pass

    def act(self, obs, mask=None):
        return int(self.rng.random() < 1e-9)


def through_a_view(obs, mask):
    scores = obs.copy()
    view = scores[:]
    view[0] = 9
    return scores.argmax() - 2


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (
            lambda obs, mask: round(float(obs[0])),
            r"Python float(.|\n)*test_onnx_agents.py, line \d+: .*round\(float",
        ),
        (lambda obs, mask: int(obs[0]), "could be any number"),
        (lambda obs, mask: len(obs[obs > 0]) - 2, "whose length varies"),
        (lambda obs, mask: np.median(obs) > 0, "np.median"),
        (lambda obs, mask: int(torch.from_numpy(obs).argmax()), "fails on symbolic arrays(.|\n)*traced_act"),
        (through_a_view, "where it gives action = -2, its graph gives"),
        ("random", "is random"),
        (SeldomRandom, "draws random numbers"),
        ({"name": "tabular-q", "initial_q": "random"}, "Train it with a number"),
    ],
)
def test_what_a_graph_cannot_express_is_refused_and_the_old_file_stays(agent, message):
    Path("policy.onnx").write_text("old")
    run = trained(agent, VECTOR, FIVE, steps=2)
    with pytest.raises(RlplugError, match=message):
        rlplug.export(run, "policy.onnx")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("policy.onnx", "old")]


class Pair(nn.DeepAgent, rlplug.QAgent):
    """Its graph overrates the second action by the share `error`, and the two are otherwise equal."""

    error = 0.0

    def __init__(self, task, config):
        super().__init__(task, config)
        self.network = nn.Network(task, 2, self.rng, config)
        state = self.network.state_dict()
        state["weights"]["weight2"][:], state["weights"]["bias2"][:] = 0, 1
        self.network.load_state_dict(state)

    def observe(self, transition):
        pass

    def q_values(self, obs):
        return self.network.one(obs)[0]

    def traced_act(self, obs, mask, graph):
        return (self.q_values(obs) * [1, 1 + self.error]).argmax()


def test_the_check_excuses_rounding_and_nothing_more():
    run = trained(Pair, VECTOR, spaces.Discrete(2), steps=2)
    assert rlplug.export(run, "policy.onnx").close_calls == 0
    run.agent.error = 1e-7
    done = rlplug.export(run, "policy.onnx")
    assert done.close_calls == done.checked_steps
    run.agent.error = 1e-4
    with pytest.raises(RlplugError, match="must agree with act"):
        rlplug.export(run, "policy.onnx")


def test_bad_arguments_are_named(monkeypatch):
    with pytest.raises(RlplugError, match="should end in .onnx"):
        rlplug.export("run", "run/run.json")
    with pytest.raises(RlplugError, match="takes a run, its folder or an agent"):
        rlplug.export(rule, "policy.onnx")
    with pytest.raises(RlplugError, match="is Text, and a graph has only arrays"):
        rlplug.export(trained("random", spaces.Text(3), FIVE, steps=2), "policy.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(RlplugError, match=r"needs more packages: pip install onnx"):
        rlplug.export("run", "policy.onnx")
