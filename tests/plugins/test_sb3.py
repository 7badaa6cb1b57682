import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import rlplug
from helpers import Scripted, quick, same_agents
from rlplug import RlplugError
from rlplug.authoring.sameness import same
from rlplug_sb3 import Sb3Agent, as_sb3, from_sb3

pytestmark = pytest.mark.filterwarnings("ignore:Evaluation environment is not wrapped")


def plain(algorithm, env, steps, policy="MlpPolicy", **options):
    model = algorithm(policy, env, **options)
    model.set_logger(Logger(None, []))
    return model.learn(steps)


@pytest.mark.parametrize(
    ("name", "algorithm", "env", "options"),
    [
        ("sb3-ppo", sb3.PPO, "CartPole-v1", {"n_steps": 128, "n_epochs": 2}),
        ("sb3-ppo", sb3.PPO, "Pendulum-v1", {"n_steps": 256, "n_epochs": 1}),
        ("sb3-dqn", sb3.DQN, "CartPole-v1", {"target_update_interval": 50}),
        ("sb3-dqn", sb3.DQN, "FrozenLake-v1", {"buffer_size": 200}),
        ("sb3-sac", sb3.SAC, "Pendulum-v1", {"learning_starts": 490, "batch_size": 8}),
    ],
)
def test_the_weights_are_those_of_plain_sb3(name, algorithm, env, options):
    ours = rlplug.train(
        env=env, agent={"name": name, **options}, steps=500, seed=3, eval_every=200, eval_episodes=1
    )
    theirs = plain(algorithm, env, 500, seed=3, **options)
    assert ours.steps == theirs.num_timesteps
    assert same(ours.agent.model.policy.state_dict(), theirs.policy.state_dict())


def test_a_zoo_presets_values_carry_over():
    preset = {
        "policy": "MlpPolicy",
        "n_envs": 2,
        "normalize": {"norm_obs": True, "norm_reward": False},
        "learning_rate": "lin_0.001",
        "clip_range": "lin_0.2",
        "policy_kwargs": {
            "net_arch": {"pi": [8], "vf": [4]},
            "activation_fn": "nn.ELU",
            "optimizer_class": "AdamW",
        },
    }
    rlplug.train(env="CartPole-v1", agent=quick("sb3-ppo", **preset), steps=100, eval_episodes=0, out="run")
    model = rlplug.load("run").agent.model
    assert isinstance(model.policy.mlp_extractor.policy_net[1], torch.nn.ELU)
    assert (model.n_envs, model.get_vec_normalize_env().norm_reward) == (2, False)
    assert model.policy.optimizer.param_groups[0]["lr"] == 0  # not negative, though the rollout overshot
    noisy = quick("sb3-td3", noise_type="ornstein-uhlenbeck", noise_std=0.3, train_freq=[1, "episode"])
    model = rlplug.train(env="Pendulum-v1", agent=noisy, steps=10, eval_episodes=0).agent.model
    assert repr(model.action_noise) == "OrnsteinUhlenbeckActionNoise(mu=[0.], sigma=[0.3])"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": {"name": "sb3-dqn", "exploration_fraction": 0.5}, "exploration": "ucb"}, "Keep one"),
        ({"agent": {"name": "sb3-ppo", "policy_kwargs": "dict(net_arch=[8] * 2)"}}, "not code"),
        ({"agent": {"name": "sb3-ppo", "policy_kwargs": {"activation_fn": "Relux"}}}, "is not known"),
        ({"agent": {"name": "sb3-ppo", "batch_size": 1}}, "PPO refuses its options"),
        ({"agent": {"name": "sb3-ppo", "policy": "MlpPolcy"}}, "Did you mean MlpPolicy"),
    ],
)
def test_bad_options_are_refused(settings, message):
    with pytest.raises(RlplugError, match=message):
        rlplug.train(env="CartPole-v1", **settings)


def test_an_authors_subclass_takes_a_few_lines():
    class LoudPpo(sb3.PPO):
        def __init__(self, *arguments, volume: int = 3, **options):
            super().__init__(*arguments, **options)
            self.volume = volume

    class Loud(Sb3Agent):
        algorithm = LoudPpo

    rlplug.register("agent", "loud", Loud)
    rlplug.train(
        env="CartPole-v1",
        agent={"name": "loud", "volume": 11, "n_steps": 64},
        steps=64,
        eval_episodes=0,
        out="run",
    )
    assert rlplug.load("run").agent.model.volume == 11


def test_sbx_trains_saves_and_loads():
    sbx = pytest.importorskip("sbx")

    class SbxDqn(Sb3Agent):
        algorithm, actions = sbx.DQN, "enumerated"

    run = rlplug.train(env="CartPole-v1", agent={"name": SbxDqn, "learning_rate": 0.01}, steps=400, out="run")
    loaded = rlplug.load("run", agent=SbxDqn)
    assert same(loaded.agent.model.policy.qf_state.params, run.agent.model.policy.qf_state.params)
    assert loaded.evaluate(3).returns == run.evaluate(3).returns


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("CliffWalking-v1", "tabular-q"),
        ("Taxi-v4", "dqn"),
        ("Blackjack-v1", "tabular-q"),
        ("CartPole-v1", "sb3-recurrent-ppo"),
    ],
)
def test_sb3s_evaluate_policy_scores_our_agents(env, agent):
    trained = rlplug.train(
        env=env, agent=quick(agent), steps=64 if "sb3" in agent else 3000, eval_episodes=0
    ).agent

    def build():
        return gymnasium.make(env, max_episode_steps=50)

    vector = DummyVecEnv([build] * 3)
    vector.seed(7)
    theirs, _ = evaluate_policy(as_sb3(trained), vector, n_eval_episodes=3, return_episode_rewards=True)
    ours = []
    for seed in (7, 8, 9):
        single, policy, ended = build(), trained.policy(None), False
        (obs, info), total = single.reset(seed=seed), 0
        while not ended:
            obs, reward, terminated, truncated, info = single.step(policy(obs, info.get("action_mask")))
            total, ended = total + reward, terminated or truncated
        ours.append(total)
    assert sorted(theirs) == sorted(ours)


def test_a_trained_model_is_evaluated_played_and_compared(capsys):
    model = plain(sb3.PPO, "FrozenLake-v1", 64, n_steps=64, seed=0)
    agent, solution = from_sb3(model), rlplug.solve("FrozenLake-v1")
    value = solution.value_of(model.predict(np.arange(16), deterministic=True)[0])
    assert rlplug.evaluate(agent, "FrozenLake-v1", episodes=2).value == pytest.approx(value)
    rlplug.play(agent, "FrozenLake-v1")
    assert "action: " in capsys.readouterr().out
    rows = rlplug.compare(
        envs="FrozenLake-v1", agents=[{"name": agent, "label": "mine"}], seeds=1, workers=1, eval_episodes=2
    ).rows
    assert (rows[0]["agent"], rows[0]["value"]) == ("mine", pytest.approx(value))


def test_a_trained_image_or_recurrent_model_acts_on_its_environment():
    env = Scripted(spaces.Box(0, 255, (40, 40, 3), np.uint8))
    for algorithm, policy in ((sb3.PPO, "CnnPolicy"), (sb3_contrib.RecurrentPPO, "CnnLstmPolicy")):
        model = plain(algorithm, env, 8, policy, n_steps=8, batch_size=8, n_epochs=1)
        assert rlplug.evaluate(from_sb3(model), env, episodes=1).lengths == [5]


def test_a_zoo_presets_python_is_read_as_data():
    preset = {
        "policy_kwargs": "dict(log_std_init=-2,\n ortho_init=False, activation_fn=th.nn.ELU, net_arch=[dict(pi=(8,), vf=[4])])",
        "normalize": "{'norm_obs': True, 'norm_reward': False}",
    }
    run = rlplug.train(env="Pendulum-v1", agent=quick("sb3-ppo", **preset), steps=32, eval_episodes=0)
    assert run.config["agent"]["policy_kwargs"] == {
        "log_std_init": -2,
        "ortho_init": False,
        "activation_fn": "ELU",
        "net_arch": {"pi": [8], "vf": [4]},
    }
    assert not run.agent.model.get_vec_normalize_env().norm_reward
    for text in ("dict(net_arch=open('made', 'w'))", "dict(**other)", "dict(net_arch=[8]", "[8, 8]"):
        with pytest.raises(RlplugError, match="policy_kwargs = "):
            rlplug.make_agent({"name": "sb3-ppo", "policy_kwargs": text}, "CartPole-v1")
    assert not Path("made").exists()
    with pytest.raises(RlplugError, match="frame_stack is not an option of the agent. Add .*FrameStack"):
        rlplug.make_agent({"name": "sb3-ppo", "frame_stack": 4}, "CartPole-v1")


@pytest.mark.parametrize("device", ["mps", "cuda", "cuda:7"])
def test_a_missing_device_is_refused_for_a_new_run_and_passed_over_for_a_stored_one(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(RlplugError, match=f"device = '{device}', but torch finds no such device"):
        rlplug.train(env="CartPole-v1", agent=quick("sb3-ppo", device=device), steps=32)
    run = rlplug.train(
        env="CartPole-v1", agent=quick("sb3-ppo", device="cpu"), steps=32, eval_episodes=0, out="run"
    )
    record = Path("run/run.json")
    record.write_text(record.read_text().replace('"cpu"', f'"{device}"'))
    assert rlplug.load("run").config["agent"]["device"] == device
    assert rlplug.load("run").evaluate(2).returns == run.evaluate(2).returns
    assert rlplug.resume("run", steps=64).steps == 64


def test_a_small_network_learns_on_one_thread():
    before, counts = torch.get_num_threads(), set()
    torch.set_num_threads(2)
    try:
        env = Scripted(script=lambda env, action: counts.add(torch.get_num_threads()))
        rlplug.train(env=env, agent=quick("sb3-ppo"), steps=32, eval_episodes=0)
        assert (counts, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


def test_a_trained_agent_can_be_sent_to_a_worker():
    agent = rlplug.train(env="CartPole-v1", agent=quick("sb3-ppo"), steps=32, eval_episodes=0).agent
    sent = cloudpickle.loads(cloudpickle.dumps(agent))
    assert rlplug.evaluate(sent, "CartPole-v1", 2).returns == rlplug.evaluate(agent, "CartPole-v1", 2).returns


def test_an_off_policy_agent_normalizes_rewards_beside_a_discrete_observation():
    env = lambda: Scripted(script=lambda env, action: {"obs": env.age % 3, "reward": 100.0 * action})  # noqa: E731
    agent = rlplug.train(env=env, agent=quick("sb3-dqn", normalize=True), steps=64, eval_episodes=0).agent
    assert agent.model.replay_buffer.next_observations[:6].ravel().tolist() == [1, 2, 0, 1, 2, 1]
    scale = agent.model.get_vec_normalize_env().ret_rms.var ** 0.5
    assert scale > 10 and agent.value_estimate(0, None) == pytest.approx(scale * agent.q_values(0).max())


def test_predict_draws_from_the_policy_unless_it_is_deterministic():
    agent = rlplug.make_agent({"name": "ppo", "log_std_init": -2}, "Pendulum-v1")
    model, batch = as_sb3(agent), np.tile(np.float32([1, 0, 0]), (1000, 1))
    assert (model.predict(batch[:5])[0] == agent.act(batch[0])).all()
    drawn = model.predict(batch, deterministic=False)[0]
    assert drawn.std() == pytest.approx(2 * np.exp(-2), rel=0.1)  # the torque's range is -2 to 2


@pytest.mark.parametrize(
    ("algorithm", "options"), [(sb3.A2C, {}), (sb3.DQN, {"buffer_size": 100, "learning_starts": 100})]
)
def test_a_model_that_was_loaded_without_its_vec_normalize_is_refused(algorithm, options):
    def vector():
        return DummyVecEnv([lambda: Scripted(spaces.Box(290, 300, (3,)), spaces.Discrete(5))])

    plain(algorithm, vector(), 20, seed=0, **options).save("plain")
    from_sb3(algorithm.load("plain"))
    model = plain(algorithm, normalizer := VecNormalize(vector()), 20, seed=0, **options)
    model.save("model")
    normalizer.save("vecnormalize.pkl")
    with pytest.raises(RlplugError, match=r"trained behind VecNormalize.*env=VecNormalize\.load"):
        from_sb3(algorithm.load("model"))
    agent = from_sb3(algorithm.load("model.zip", env=VecNormalize.load("vecnormalize.pkl", vector())))
    observations = np.random.default_rng(0).uniform(290, 300, (30, 3)).astype(np.float32)
    expected = model.predict(normalizer.normalize_obs(observations), deterministic=True)[0]
    assert [*map(agent.act, observations)] == expected.tolist() and len(set(expected)) > 1


@pytest.mark.parametrize(("name", "options"), [("sb3-ppo", {"use_sde": True}), ("sb3-sac", {})])
def test_a_run_in_a_background_thread_sets_no_global_generator(name, options, monkeypatch):
    def work():
        agent = quick(name, **options)
        rlplug.train(env="Pendulum-v1", agent=agent, steps=48, eval_episodes=0, diagnose=False, out="run")
        rlplug.resume("run", steps=96)
        loaded, obs = rlplug.load("run").agent, np.float32([1, 0, 0])
        return [loaded.sampling_policy(np.random.default_rng(seed))(obs) for seed in (0, 0, 1)]

    calls, first_seed = [], torch.initial_seed()
    setters = {
        random: ["seed", "setstate"],
        np.random: ["seed", "set_state"],
        torch: ["manual_seed", "set_rng_state"],
    }
    for module, names in setters.items():
        for setter in names:
            monkeypatch.setattr(module, setter, lambda *arguments, setter=setter: calls.append(setter))
    with ThreadPoolExecutor(1) as pool:
        first, again, other = pool.submit(work).result()
    assert (calls, torch.initial_seed()) == ([], first_seed)
    assert first == again != other


IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)


@pytest.mark.parametrize(
    ("space", "policy", "init"),
    [
        (spaces.Box(0, 1, (2,)), "MlpPolicy", None),
        (spaces.Box(0, 1, (2,)), "MlpPolicy", lambda obs, mask: 0),
        (IMAGE, "CnnPolicy", None),
        (spaces.Tuple([IMAGE, spaces.Discrete(2)]), "MultiInputPolicy", None),
        (spaces.Dict(a=spaces.Discrete(2, start=1)), "MultiInputPolicy", None),
    ],
)
def test_the_config_shows_real_values_and_typing_them_changes_nothing(space, policy, init):
    settings = {"env": lambda: Scripted(space), "steps": 48, "init": init, "eval_episodes": 0}
    run = rlplug.train(**settings, agent=quick("sb3-dqn"))
    shown = run.config["agent"]
    assert (shown["policy"], shown["exploration_initial_eps"]) == (policy, 1)
    assert shown["exploration_max_eps"] == (0.1 if init else 1)
    assert same_agents(run, rlplug.train(**settings, agent=shown))
