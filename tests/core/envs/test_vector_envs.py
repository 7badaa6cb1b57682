"""Vector environments, held against the same problem as plain environments."""

import copy
from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector as vector_wrappers
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import rlplug
from helpers import quick, same_agents, without_timings
from rlplug import RlplugError, nn

NEXT_STEP, SAME_STEP, DISABLED = MODES = [*AutoresetMode]
GOAL, LIMIT = 6, 5
OBSERVATIONS, ACTIONS = spaces.Box(0, 99, (2,)), spaces.Discrete(3)
BARE = {"eval_episodes": 0, "diagnose": False}


class Track(gymnasium.Env):
    """Moves by the action, and may not stand still on an odd place. It ends at the goal or at the limit."""

    observation_space, action_space = OBSERVATIONS, ACTIONS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return np.float32([0, 0]), {"action_mask": np.ones(3, bool)}

    def step(self, action):
        assert action or not self.place % 2
        self.place, self.time = self.place + int(action), self.time + 1
        info = {"action_mask": np.array([not self.place % 2, True, True]), "fuel": float(action) ** 2}
        reward = self.place - 0.5 * self.time
        return np.float32([self.place, self.time]), reward, self.place >= GOAL, self.time == LIMIT, info


class Tracks(VectorEnv):
    """The same in NumPy. It hands out one buffer again and again, as simulators do."""

    single_observation_space, single_action_space = OBSERVATIONS, ACTIONS

    def __init__(self, num_envs, mode=NEXT_STEP):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode(mode)}
        self.state, self.ended = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)

    def masks(self):
        return {"action_mask": (self.state[:, :1] % 2 == 0) | (np.arange(3) > 0)}

    def reset(self, *, seed=None, options=None):
        rows = (
            options["reset_mask"] if options and self.metadata["autoreset_mode"] is DISABLED else slice(None)
        )
        self.state[rows] = self.ended[rows] = 0
        return self.state, self.masks()

    def step(self, actions):
        mode, skipped = self.metadata["autoreset_mode"], self.ended
        assert mode is NEXT_STEP or not skipped.any()
        assert (self.masks()["action_mask"][np.arange(self.num_envs), actions] | skipped).all()
        self.state += np.stack([actions, np.ones(self.num_envs)], axis=1)
        self.state[skipped] = 0
        reward = np.where(skipped, 1000.0, self.state[:, 0] - 0.5 * self.state[:, 1])
        terminated, truncated = self.state[:, 0] >= GOAL, self.state[:, 1] == LIMIT
        self.ended, info = terminated | truncated, self.masks() | {"fuel": actions**2.0}
        if mode is SAME_STEP and self.ended.any():
            finals = {"final_obs": self.state.copy(), "final_info": {**info}}
            self.state[self.ended] = self.ended[self.ended.copy()] = 0
            info |= finals | self.masks()
        return self.state, reward, terminated, truncated, info


def synced(num_envs, mode):
    return SyncVectorEnv([Track] * num_envs, autoreset_mode=mode)


FORMS = {
    **{f"numpy {mode.value}": {"name": Tracks, "mode": mode.value} for mode in MODES},
    **{f"sync {mode.value}": partial(synced, mode=mode) for mode in MODES},
    "instance": Tracks(3),
    "VecEnv": DummyVecEnv([Track] * 3),
}
KEPT = 40


class OneByOne(rlplug.StepAgent):
    """Plays a fixed sequence in each environment, with illegal actions too, and keeps the first steps of each."""

    class Config(rlplug.CopyOptions, rlplug.StepAgent.Config):
        pass

    uses_masks = True

    def __init__(self, task, config):
        super().__init__(task, config)
        self.script = np.random.default_rng(0).integers(3, size=(config.n_envs, 999))
        self.taken, self.seen = np.zeros(config.n_envs, int), defaultdict(list)

    def explore_batch(self, observations, masks):
        return [self.script[row, self.taken[row]] for row in range(len(observations))]

    def observe(self, transition):
        self.taken[transition.env_index] += 1
        self.seen[transition.env_index].append(copy.copy(transition))

    def act(self, obs, mask=None):
        return 2

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class InArrays(OneByOne):
    def __init__(self, task, config):
        super().__init__(task, config)
        self.replay = nn.Replay(task, 999, self.rng, n_steps=3, n_envs=config.n_envs, gamma=0.9)
        self.rollout = nn.Rollout(task, 999, gamma=0.9)
        self.slots, self.owners = [], []

    def explore_arrays(self, obs, mask, env_index):
        return self.script[env_index, self.taken[env_index]]

    def observe_arrays(self, transitions):
        self.taken[transitions.env_index] += 1
        self.slots += [*self.replay.add_arrays(transitions)]
        self.rollout.add_arrays(transitions)
        self.owners += transitions.env_index.tolist()

    def contents(self):
        """Gives what the replay and the rollout make of each environment's first steps."""
        owners = np.array(self.owners)
        rows = np.concatenate([np.flatnonzero(owners == index)[:KEPT] for index in range(self.n_envs)])
        batch = self.replay.take(np.array(self.slots)[rows])
        advantages, _ = self.rollout.advantages(lambda obs: obs.numbers.sum(axis=1), 0.8)
        parts = batch.obs.numbers, batch.next_obs.numbers, batch.action, batch.reward, batch.discount
        return [*parts, batch.next_mask[batch.discount > 0], advantages[rows]]


def trained(env, agent, **settings):
    return rlplug.train(env=env, agent={"name": agent, "n_envs": 3}, steps=170, **BARE | settings)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("settings", [{}, {"memory": True, "finite_horizon": True}], ids=["bare", "memory"])
def test_a_vector_environment_fills_the_replay_and_the_rollout_as_plain_ones_do(form, settings):
    plain, vector = (trained(env, InArrays, **settings) for env in (Track, FORMS[form]))
    assert (vector.steps, vector.agent.taken.sum()) == (170, 170) and vector.summary["swapped_actions"] > 0
    for expected, found in zip(plain.agent.contents(), vector.agent.contents(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_an_agent_that_only_observes_gets_the_steps_of_plain_environments(form):
    plain, vector = (trained(env, OneByOne, info=["fuel"]) for env in (Track, FORMS[form]))
    assert without_timings(vector.metrics) == without_timings(plain.metrics)
    assert vector.summary["swapped_actions"] == plain.summary["swapped_actions"]
    for index, steps in plain.agent.seen.items():
        for expected, found in zip(steps, vector.agent.seen[index], strict=True):
            for step in (expected, found):  # a VecEnv cannot say both
                step.truncated &= not step.terminated
            for name in expected.__slots__:
                assert type(getattr(found, name)) is type(getattr(expected, name))
                np.testing.assert_equal(getattr(found, name), getattr(expected, name))


def test_the_step_that_only_resets_is_neither_counted_nor_shown_to_an_agent_of_single_steps():
    class Single(OneByOne):
        explore_batch = rlplug.StepAgent.explore_batch

    run = trained(Tracks, Single, constraints={"fuel": 99})
    steps = [step for steps in run.agent.seen.values() for step in steps]
    assert {(step.obs[1], step.reward, *step.costs) for step in steps} == {
        (0, 1.5, 4),
        (1, 3, 4),
        (2, 4.5, 4),
    }
    assert (len(steps), run.summary["episodes"]) == (170, 19 + 19 + 18)


@pytest.mark.parametrize("field", ["obs", "reward"])
def test_a_nan_is_named_with_its_environment_and_step(field):
    class Faulty(Tracks):
        def step(self, actions):
            obs, reward, *rest = super().step(actions)
            if self.num_envs > 1 and obs[0, 1] == 2:
                (obs if field == "obs" else reward)[1] = np.nan
            return obs, reward, *rest

    with pytest.raises(RlplugError, match=f"At step 5, in environment 1, (the )?{field} is .*not finite"):
        trained(Faulty, InArrays)


class Lengths(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(99), spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, 1.0, self.time == self.length, False, {}


@pytest.mark.parametrize("mode", MODES)
def test_a_score_takes_as_many_episodes_from_each_environment_and_their_own_rewards(mode):
    env = SyncVectorEnv([partial(Lengths, length) for length in (1, 2, 30)], autoreset_mode=mode)
    score = rlplug.evaluate(lambda obs, mask: 0, vector_wrappers.NormalizeReward(env), episodes=7)
    assert score.returns == [1, 2, 30] * 2


def cart_poles(num_envs):
    return vector_wrappers.NormalizeObservation(gymnasium.make_vec("CartPole-v1", num_envs))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {}),
        (cart_poles, {"memory": 2}),
        (partial(synced, mode=SAME_STEP), {"constraints": {"fuel": 5}}),
    ],
    ids=["vector_entry_point", "wrapped", "sync"],
)
def test_a_vector_environment_resumes_exactly_within_its_episodes(env, settings):
    settings = {"env": env, "agent": quick("dqn", n_envs=4), "steps": 700, **BARE, **settings}
    straight = rlplug.train(**settings)
    assert rlplug.train(**settings, stop_at=330, out="run").steps < 340
    resumed = rlplug.resume("run", env=env)
    assert not any("esume" in note for note in resumed.summary["notes"])
    assert same_agents(straight, resumed) and without_timings(straight.metrics) == without_timings(
        resumed.metrics
    )


def test_state_that_cannot_be_seen_makes_a_resume_say_so():
    class Hiding(Tracks):
        def __init__(self, num_envs):
            super().__init__(num_envs)
            steps = [0]
            self.count = lambda: steps.append(0) or len(steps)

        def step(self, actions):
            obs, reward, *rest = super().step(actions)
            return obs, reward + self.count(), *rest

    rlplug.train(env=Hiding, agent=quick("dqn", n_envs=3), steps=200, stop_at=100, out="run", **BARE)
    run = rlplug.resume("run", env=Hiding)
    assert run.steps == 200 and "cannot be restored within its episodes" in " ".join(run.summary["notes"])


def test_an_id_uses_its_vector_entry_point_only_where_that_is_the_same_problem_and_the_agent_takes_arrays():
    class Counted(Tracks):
        def step(self, actions):
            sizes.add(len(actions))
            return super().step(actions)

    def sizes_in(agent, **settings):
        sizes.clear()
        trained("Tracks-v0", agent, **settings)
        return sizes

    sizes = set()
    gymnasium.register("Tracks-v0", Track, vector_entry_point=Counted)
    assert sizes_in(InArrays) == {3}
    assert not sizes_in(OneByOne) and not sizes_in(InArrays, wrappers=["RecordEpisodeStatistics"])

    # A run that began on plain environments, as all of earlier formats did, stays on them.
    gymnasium.spec("Tracks-v0").vector_entry_point = None
    settings = {"env": "Tracks-v0", "agent": quick("dqn", n_envs=3), "steps": 200, **BARE}
    straight = rlplug.train(**settings)
    rlplug.train(**settings, stop_at=90, out="run")
    gymnasium.spec("Tracks-v0").vector_entry_point = Counted
    assert same_agents(straight, rlplug.resume("run")) and not sizes


@pytest.mark.parametrize(
    "env",
    [Tracks(3), lambda: VecNormalize(DummyVecEnv([Track] * 3)), partial(synced, 3, DISABLED)],
    ids=["instance", "VecNormalize", "factory"],
)
def test_sb3_and_agents_of_one_environment_train_on_a_vector_one(env):
    run = rlplug.train(env=env, agent=quick("sb3-dqn"), steps=60, eval_episodes=3, diagnose=False)
    assert run.config["agent"]["n_envs"] == 3 and abs(run.agent.model.replay_buffer.rewards).max() < 99
    assert rlplug.train(env=env, agent="random", steps=60, **BARE).summary["episodes"] >= 12


def test_check_finds_an_autoreset_mode_that_is_not_the_declared_one():
    class Mislabelled(Tracks):
        def step(self, actions):
            self.state[self.ended] = self.ended[self.ended.copy()] = 0
            return super().step(actions)

    assert "ok      autoreset mode" in str(rlplug.check(Tracks))
    assert "declares NEXT_STEP" in str(rlplug.check(Mislabelled))


def test_what_cannot_be_known_or_had_is_refused():
    class Silent(Tracks):
        def __init__(self, num_envs):
            super().__init__(num_envs)
            self.metadata = {}

    class Misshapen(Tracks):
        single_observation_space = spaces.Box(0, 99, (3,))

    class Stubborn(Tracks):
        def __deepcopy__(self, memo):
            raise TypeError

    for env, agent, message in [
        (Silent, InArrays, "autoreset_mode"),
        (Misshapen, InArrays, r"At a reset, in environment 0, obs is .* its space has shape \(3,\)"),
        (Tracks(2), InArrays, "n_envs is 3, but Tracks has 2"),
        (Stubborn(3), OneByOne, "ignores options.*reset_mask"),
    ]:
        with pytest.raises(RlplugError, match=message):
            trained(env, agent)
    with pytest.raises(RlplugError, match="4096"):
        rlplug.train(env=Tracks, agent={"name": "ppo", "n_envs": 5000})
