"""How the adapter shows spaces to SB3, against plain SB3 and against what the environment pays."""

import copy
import json
import shutil

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN

import rlplug
from helpers import QUICK, ROOT, Scripted, quick
from rlplug import RlplugError
from rlplug.authoring.sameness import same

PIXELS = spaces.Box(0, 255, (36, 40, 3), np.uint8)
VECTOR = spaces.Box(-1, 1, (2,))


class Board(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2 * 10 * 10)
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(space.shape[0], 2, 3), torch.nn.Flatten())

    def forward(self, boards):
        return self.layers(boards)


def paying(env, action):
    return {"reward": float(np.sum(action))}


def assert_as_plain(name, algorithm, policy, build, **options):
    ours = rlplug.train(env=build, agent=quick(name, **options), steps=64, seed=1, eval_episodes=0).agent
    theirs = algorithm(policy, build(), seed=1, **copy.deepcopy(QUICK[name] | options))  # SB3 writes into it
    theirs.set_logger(Logger(None, []))
    weights = [list(model.policy.state_dict().values()) for model in (ours.model, theirs.learn(64))]
    assert same(*weights)


@pytest.mark.parametrize(
    ("seen", "policy", "given"),
    [
        (PIXELS, "CnnPolicy", {}),
        (spaces.Dict([("z", VECTOR), ("view", PIXELS), ("a", spaces.Discrete(3))]), "MultiInputPolicy", {}),
        (spaces.Box(0, 1, (1, 36, 36)), "CnnPolicy", {"normalize_images": False}),
        (spaces.Box(0, 1, (3, 12, 12)), "CnnPolicy", {"features_extractor_class": Board}),
        (spaces.Box(0, 255, (12, 12, 3), np.uint8), "CnnPolicy", {"features_extractor_class": Board}),
    ],
)
def test_what_plain_sb3_takes_gives_its_weights(seen, policy, given):
    assert_as_plain("sb3-ppo", sb3.PPO, policy, lambda: Scripted(seen, script=paying), policy_kwargs=given)


def test_maskable_ppo_on_eight_dimensions_is_sb3_contribs_own():
    class Orders(Scripted):
        def __init__(self):
            super().__init__(VECTOR, spaces.MultiDiscrete([6] * 8), script=paying)

        def action_masks(self):
            return (np.arange(48) + self.age) % 4 > 0

    assert_as_plain("sb3-maskable-ppo", sb3_contrib.MaskablePPO, "MlpPolicy", Orders)


def test_bounds_that_sb3_handles_well_are_left_to_it():
    most = np.finfo(np.float32).max
    for name, algorithm, low, high in (("sb3-sac", sb3.SAC, 18, 26), ("sb3-ppo", sb3.PPO, -most, most)):
        space = spaces.Box(low, high, (2,))
        assert_as_plain(
            name, algorithm, "MlpPolicy", lambda space=space: Scripted(VECTOR, space, script=paying)
        )
    with pytest.raises(RlplugError, match="say nothing about its range"):
        rlplug.train(env=Scripted(VECTOR, space), agent="sb3-sac")


@pytest.mark.parametrize(
    ("dtype", "top"), [(np.uint8, 1), (np.float32, 1), (np.float16, 1), (np.float32, 255)]
)
def test_an_image_of_any_dtype_reaches_a_convolution_between_zero_and_one(dtype, top):
    env = Scripted(spaces.Box(0, top, (36, 36, 2), dtype))
    agent, inputs = rlplug.train(env=env, agent=quick("sb3-ppo"), steps=32, eval_episodes=0).agent, []
    extractor = agent.model.policy.features_extractor
    assert isinstance(extractor, NatureCNN)
    extractor.register_forward_pre_hook(lambda module, given: inputs.append(given[0][0].numpy()))
    image = env.reset(seed=0)[0]
    agent.act(image)
    assert inputs[0] == pytest.approx(np.moveaxis(image, 2, 0) / top, abs=1e-6)


def test_keys_that_torch_forbids_give_the_weights_of_keys_that_it_allows():
    def weights(*keys):
        env = Scripted(spaces.Dict([(key, spaces.Box(0, 1, (2,))) for key in keys]), script=paying)
        run = rlplug.train(env=env, agent=quick("sb3-ppo", normalize=True), steps=64, eval_episodes=1)
        return list(run.agent.model.policy.state_dict().values())

    assert same(weights("items", "arm.pos", "arm_pos"), weights("a", "b", "c"))


LEARNERS = {
    "sb3-ppo": {"n_steps": 128, "batch_size": 64, "n_epochs": 4, "learning_rate": 3e-3},
    "sb3-sac": {
        "train_freq": 4,
        "batch_size": 64,
        "learning_rate": 1e-2,
        "ent_coef": 0.01,
        "learning_starts": 200,
    },
}


@pytest.mark.parametrize(("name", "steps"), [("sb3-ppo", 5000), ("sb3-sac", 1500)])
def test_a_choice_and_an_amount_far_from_zero_are_learned(name, steps):
    def pay(env, action):
        heat, fixed = action["heat"]
        assert fixed == 5
        return {"reward": (action["mode"] == 2) - abs(heat - 24) / 4}

    actions = spaces.Dict(
        mode=spaces.Discrete(3, start=1), heat=spaces.Box(np.float32([18, 5]), np.float32([26, 5]))
    )
    env = Scripted(spaces.Discrete(1), actions, length=1, script=pay)
    action = rlplug.train(
        env=env, agent=quick(name, **LEARNERS[name]), steps=steps, eval_episodes=0
    ).agent.act(0)
    assert (action["mode"], action["heat"][0]) == (2, pytest.approx(24, abs=0.7))


OLD_RUNS = {
    "entry-masks": {"actions": spaces.MultiDiscrete([2, 3]), "mask": [1, 1, 0, 1, 1]},
    "unscaled-box": {"actions": spaces.Box(np.float32([-26, 3]), np.float32([26, 3]))},
    "float-image": {"observations": spaces.Box(0, 1, (1, 36, 36)), "actions": spaces.Box(-1, 1, (1,))},
    "shifted-dict": {
        "observations": spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.Box(0, 1, (2,))),
        "actions": spaces.Box(18, 26, (1,)),
    },
}


@pytest.mark.parametrize("name", OLD_RUNS)
def test_a_run_of_release_0_1_keeps_its_adapters(name):
    """These were written by that release, and are never regenerated."""
    path, env = shutil.copytree(ROOT / "tests/plugins/sb3_format1" / name, name), Scripted(**OLD_RUNS[name])
    old = rlplug.load(path).agent
    chosen = [old.act(env.reset(seed=seed)[0], env.mask) for seed in range(6)]
    expected = json.loads((ROOT / "tests/plugins/sb3_format1" / name / "expected.json").read_text())
    assert np.array(chosen) == pytest.approx(np.array(expected), abs=1e-5)
    assert rlplug.resume(path, steps=128, env=env).steps == 128
    resumed = rlplug.load(path).agent.model
    assert (resumed.observation_space, resumed.action_space) == (
        old.model.observation_space,
        old.model.action_space,
    )


def test_a_run_of_release_0_1_opens_though_a_new_one_is_refused_its_bounds():
    path = shutil.copytree(ROOT / "tests/plugins/sb3_format1/vast-bounds", "old")
    env = Scripted(actions=spaces.Box(-1e30, 1e30, (1,)))
    with pytest.raises(rlplug.RlplugError, match="say nothing about its range"):
        rlplug.train(env=env, agent=quick("sb3-sac"), steps=64)
    old = rlplug.load(path).agent
    chosen = [old.act(env.reset(seed=seed)[0]) for seed in range(6)]
    expected = json.loads((ROOT / "tests/plugins/sb3_format1/vast-bounds/expected.json").read_text())
    assert np.array(chosen) == pytest.approx(np.array(expected), rel=1e-4)
    assert rlplug.resume(path, steps=128, env=env).steps == 128
    assert rlplug.load(path).steps == 128
