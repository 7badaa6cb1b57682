"""The adapter's replay: HER, and states that are taken at awkward moments."""

import copy
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.logger import Logger

import rlplug
from helpers import Scripted, quick
from rlplug import RlplugError
from rlplug.authoring.sameness import same
from rlplug.envs.counter import StepCounter
from rlplug.envs.managed import ManagedEnv
from rlplug.envs.parallel import ParallelEnvs, TrainingEnv

HER = {
    "name": "sb3-dqn",
    "replay_buffer_class": "HerReplayBuffer",
    "replay_buffer_kwargs": "dict(n_sampled_goal=4, goal_selection_strategy='future')",
    "policy_kwargs": "dict(net_arch=[128])",
    "learning_rate": 3e-3,
    "batch_size": 128,
    "gamma": 0.9,
    "target_update_interval": 100,
}


def bits():
    return BitFlippingEnv(n_bits=8, max_steps=8)


def test_her_learns_to_flip_bits_across_a_resume():
    rlplug.train(env=bits, agent=HER, steps=2002, eval_episodes=0, out="run")
    run = rlplug.resume("run", steps=4500, env=bits)
    buffer = run.agent.model.replay_buffer
    assert buffer.size() == run.steps
    assert (buffer.ep_length[: run.steps - 8] > 0).all()  # so the episode that was cut off can be sampled too
    assert rlplug.evaluate(run.agent, bits, 50, info=["is_success"]).info["is_success"] > 0.9


def test_her_gives_the_weights_of_plain_sb3():
    options = {
        "learning_starts": 50,
        "batch_size": 8,
        "train_freq": 8,
        "replay_buffer_class": sb3.HerReplayBuffer,
    }

    def build():
        return BitFlippingEnv(n_bits=4, continuous=True, max_steps=4)

    ours = rlplug.train(env=build, agent={"name": "sb3-sac", **options}, steps=96, seed=2, eval_episodes=0)
    theirs = sb3.SAC("MultiInputPolicy", build(), seed=2, buffer_size=200, **options)
    theirs.set_logger(Logger(None, []))
    assert same(ours.agent.model.policy.state_dict(), theirs.learn(96).policy.state_dict())


class Costly(gymnasium.Env):
    """Its reward reads the info, and its first episode outlasts the warm-up."""

    observation_space = spaces.Dict(
        {key: spaces.Box(0, 1, (1,)) for key in ("achieved_goal", "desired_goal")}
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.age += 1
        return (
            self.observation_space.sample(),
            0.0,
            False,
            self.age == 60,
            {"cost": self.age, "note": object()},
        )

    def compute_reward(self, achieved, desired, infos):
        return -np.array([info["cost"] for info in infos])


def test_her_waits_for_a_whole_episode_and_keeps_the_infos_that_it_copies():
    agent = quick(
        "sb3-dqn", replay_buffer_class="HerReplayBuffer", replay_buffer_kwargs={"copy_info_dict": True}
    )
    assert rlplug.train(env=Costly, agent=agent, steps=80, eval_episodes=0, out="run").summary["updates"] == 3
    infos = rlplug.resume("run", steps=160, env=Costly).agent.model.replay_buffer.infos
    assert [info["cost"] for info in infos[:80, 0]] == [*range(1, 61), *range(1, 21)]


def test_her_says_what_it_lacks():
    with pytest.raises(RlplugError, match="achieved_goal and desired_goal"):
        rlplug.train(env="CartPole-v1", agent=HER)
    with pytest.raises(RlplugError, match="compute_reward"):
        rlplug.train(env=Scripted(Costly.observation_space), agent=HER)


def test_a_replay_that_is_saved_in_several_blocks_comes_back_in_order():
    def env():
        return Scripted(
            spaces.Box(0, 99, (2**18,)),  # a mebibyte
            length=4,
            script=lambda env, action: {"obs": np.full(2**18, env.steps, np.float32)},
        )

    agent = quick("sb3-dqn", buffer_size=48, learning_starts=99, policy_kwargs={"net_arch": [1]})
    first = rlplug.train(env=env, agent=agent, steps=40, eval_episodes=0, out="run").agent
    assert len(first.state_dict()["resume"]["arrays"]["next_observations"]) > 1
    buffer = rlplug.resume("run", steps=48, env=env).agent.model.replay_buffer
    assert buffer.next_observations[:40, 0, -1].tolist() == [*range(1, 41)]
    assert same(buffer.observations[:40], first.model.replay_buffer.observations[:40])


class Steps(StepCounter):
    """A bare `Training`, which lets a test look at the agent from within its environment."""

    def __init__(self, agent, env, step=0):
        super().__init__()
        self.agent, self.env, self.step = agent, env, step

    def copies(self, n=1, *, subprocesses=None):
        self.env.reset()  # as a resumed run does
        copies = ParallelEnvs(None, self.agent.task, self, itself=True)
        copies.envs, copies.reset_infos = (
            [TrainingEnv(ManagedEnv(self.env, None), self.agent.task, self, 0, [])],
            [{}],
        )
        return copies

    def sync(self):
        return self.step < self.agent.task.steps


def snapshot(agent):
    with ThreadPoolExecutor(1) as other_thread:
        return other_thread.submit(lambda: copy.deepcopy(agent.state_dict())).result()


@pytest.mark.parametrize("name", ["sb3-sac", "sb3-ppo"])
def test_a_state_taken_within_a_step_or_after_its_error_goes_on(name):
    taken = []

    def failing(env, action):
        if env.steps == 54:
            taken.append(snapshot(first))
            raise ConnectionError
        return {"reward": float(env.steps)}

    env = Scripted(spaces.Box(0, 1, (2,)), spaces.Box(-1, 1, (1,)), script=failing)
    first, second = (rlplug.make_agent(quick(name, normalize=True), env, steps=96) for _ in range(2))
    with pytest.raises(ConnectionError):
        first.learn(Steps(first, env))
    assert same(taken[0], first.state_dict())

    second.load_state_dict(copy.deepcopy(taken[0]))
    assert same(taken[0], second.state_dict())
    reset = env.reset
    env.reset = lambda **given: (taken.append(snapshot(second)), reset(**given))[1]
    second.learn(Steps(second, env, step=53))
    assert same(taken[0], taken[1])
    assert same(taken[0]["weights"], taken[2]["weights"])
    assert second.model.num_timesteps >= 96
    if name == "sb3-sac":
        assert second.model.replay_buffer.rewards[:96, 0].tolist() == [*range(1, 54), *range(55, 98)]
