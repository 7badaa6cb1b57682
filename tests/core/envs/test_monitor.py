import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlplug
from helpers import DISCRETE, FAMILIES, Scripted, quick, same_agents
from rlplug import RlplugError

BOX = spaces.Box(-1, 1, (2,))


def at_step_37(**changes):
    return lambda env, action: changes if env.steps == 37 else None


@pytest.mark.parametrize("agent", FAMILIES)
@pytest.mark.parametrize(
    ("space", "changes", "message"),
    [
        (BOX, {"reward": float("nan")}, "the reward is nan"),
        (BOX, {"obs": np.array([0, np.nan])}, "obs is .*nan.*not finite"),
        (BOX, {"obs": np.zeros(3)}, r"shape \(3,\), but its space has shape \(2,\)"),
        (spaces.Discrete(3), {"obs": 3}, r"obs is 3, which is not in Discrete\(3\)"),
        (spaces.Dict(a=spaces.MultiDiscrete([2, 2])), {"obs": {"a": [0, 2]}}, r"obs\['a'\] is \[0, 2\]"),
    ],
)
def test_a_broken_step_is_named_where_it_breaks(agent, space, changes, message):
    with pytest.raises(RlplugError, match=f"At step 37, .*{message}"):
        rlplug.train(env=Scripted(space, script=at_step_37(**changes)), agent=quick(agent), steps=64)


@pytest.mark.parametrize("agent", FAMILIES)
def test_loose_types_and_reused_arrays_train_like_clean_ones(agent):
    class Env(Scripted):
        def __init__(self, sloppy):
            super().__init__(spaces.Box(0, 4, (2,)), spaces.Discrete(3), length=4)
            self.sloppy, self.obs, self.legal = sloppy, np.zeros(2), np.zeros(3, np.int8)

        def result(self, action):
            self.obs[:], self.legal[:] = (self.age, action), np.arange(3) != self.age % 3
            return (self.obs, self.legal) if self.sloppy else (self.obs.astype(np.float32), self.legal.copy())

        def reset(self, **arguments):
            super().reset(**arguments)
            obs, mask = self.result(0)
            return obs.tolist() if self.sloppy else obs, {"action_mask": mask}

        def step(self, action):
            _, _, ended, _, _ = super().step(action)
            obs, mask = self.result(action)
            reward = {0: 0.5, 1: -1.0, 2: 2.0}[action]  # so the action must be hashable
            flags = (
                (np.float32(reward), np.bool_(ended), np.bool_(False))
                if self.sloppy
                else (reward, ended, False)
            )
            return obs, *flags, {"action_mask": mask}

    assert same_agents(
        *(rlplug.train(env=Env(sloppy), agent=quick(agent), steps=128) for sloppy in (True, False))
    )


@pytest.mark.parametrize("fault", ["reset", "step"])
@pytest.mark.parametrize("wrappers", [[], [{"name": "TimeLimit", "max_episode_steps": 5}]])
def test_the_old_gym_api_gets_one_message(fault, wrappers):
    methods = {"reset": lambda self: 0, "step": lambda self, action: (0, 0.0, False, {})}
    with pytest.raises(RlplugError, match=r"old Gym API(.|\n)*seed=None(.|\n)*truncated"):
        rlplug.train(env=type("Old", (Scripted,), {fault: methods[fault]}), wrappers=wrappers, agent="random")


class Strict(Scripted):
    """Raises on an illegal action. The mask depends on the step, and comes from `source`."""

    def __init__(self, source="info"):
        legal = spaces.MultiBinary(4)
        space = spaces.Dict(legal=legal) if source == "legal" else spaces.Discrete(4)
        super().__init__(space, spaces.Discrete(4, start=-2))
        self.source = source
        if source == "method":
            self.action_masks = self.legal

    def legal(self):
        return (np.arange(4) == self.age % 4) | (np.arange(4) == 2)

    def observe(self):
        obs = {"legal": self.legal().astype(np.int8)} if self.source == "legal" else self.age % 4
        return obs, {"action_mask": self.legal()} if self.source == "info" else {}

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.observe()

    def step(self, action):
        assert self.legal()[action + 2]
        _, reward, ended, _, _ = super().step(action)
        obs, info = self.observe()
        return obs, reward, ended, False, info


@pytest.mark.parametrize("agent", DISCRETE)
@pytest.mark.parametrize("source", ["info", "method", "legal"])
def test_no_illegal_action_arrives_and_a_loaded_agent_needs_no_mask(agent, source):
    masks = "legal" if source == "legal" else "auto"
    run = rlplug.train(env=Strict(source), agent=quick(agent), masks=masks, steps=64, out="run")
    assert run.summary["masks"] == ("used" if run.agent.uses_masks else "swapped")
    assert (run.summary["swapped_actions"] == 0) == run.agent.uses_masks
    loaded, env = rlplug.load("run").agent, Strict(source)
    obs, _ = env.reset()
    for _ in range(4):
        obs = env.step(loaded.act(obs))[0]


@pytest.mark.parametrize("agent", FAMILIES)
def test_an_agent_that_cannot_remember_the_mask_asks_for_it(agent):
    run = rlplug.train(env=Scripted(BOX, mask=[0, 1]), agent=quick(agent), steps=64)
    with pytest.raises(RlplugError, match=r'act\(obs, info\["action_mask"\]\)'):
        run.agent.act(np.zeros(2))
    assert run.agent.act(np.zeros(2), [0, 1]) == 1


def test_bad_masks_are_named_and_masks_can_be_ignored():
    for mask, message in (([0, 0], "allows nothing"), ([1, 1, 1], "there are 2 actions")):
        with pytest.raises(RlplugError, match=message):
            rlplug.train(env=Scripted(mask=mask), agent="random")
        assert rlplug.train(env=Scripted(mask=mask), agent="random", masks="off").summary["masks"] is None


def test_a_return_is_the_reward_before_any_wrapper():
    clip = {"name": "ClipReward", "min_reward": -0.5, "max_reward": 0.5}
    run = rlplug.train(env="MountainCar-v0", wrappers=[clip], agent="random", steps=400, eval_episodes=1)
    assert run.summary["mean_return"] == run.summary["training_return"] == -200
    env = run.make_env()
    env.reset()
    assert isinstance(env, gymnasium.wrappers.ClipReward)
    assert env.step(0)[1] == -0.5


@pytest.mark.parametrize("mask", [["true", "false"], [2, 0], [0.0, -np.inf], [1, None], [[1], [1, 0]], None])
def test_only_flags_pass_for_a_mask(mask):
    env = Scripted(mask=[1, 1], script=lambda env, action: {"info": {"action_mask": mask}})
    with pytest.raises(RlplugError, match="At step 1, the action mask is .* a 1 or a 0"):
        rlplug.train(env=env, agent="random")
    agent = rlplug.make_agent("tabular-q", Scripted(mask=[1, 1]))
    assert [agent.act(0, flags) for flags in ([0.0, 1.0], (False, True), np.array([1, 0]))] == [1, 1, 0]
    with pytest.raises(RlplugError, match="mask"):
        agent.act(0, mask)


@pytest.mark.parametrize("mask", [None, [1, 1]])
@pytest.mark.parametrize("action", [2, -1, 0.5, None, "left"])
def test_an_action_outside_its_space_never_arrives(action, mask):
    class OwnLoop(rlplug.Agent):
        def learn(self, training):
            env = training.envs()[0]
            env.reset()
            env.step(action)

        def act(self, obs, mask=None):
            return 0

    env = Scripted(mask=mask)
    for agent in (lambda obs, mask: action, OwnLoop):
        with pytest.raises(RlplugError, match=rf"the action is {action!r}, which is not in Discrete\(2\)"):
            rlplug.train(env=env, agent=agent)
    with pytest.raises(RlplugError, match="not in Discrete"):
        rlplug.evaluate(lambda obs, mask: action, env)
    assert env.steps == 0


def test_a_rule_that_ignores_its_mask_is_told_from_one_that_heeds_it():
    heeding, ignoring = (
        rlplug.train(env=Scripted(mask=[0, 1]), agent=rule, steps=30)
        for rule in (lambda obs, mask: mask.argmax(), lambda obs, mask: 0)
    )
    assert (heeding.summary["masks"], heeding.summary["swapped_actions"]) == ("used", 0)
    assert (ignoring.summary["masks"], ignoring.summary["swapped_actions"]) == ("swapped", 30)
    assert ignoring.agent.act(0, [0, 1]) == 1
