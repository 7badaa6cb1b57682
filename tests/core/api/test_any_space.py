"""Every agent on drawn spaces: it trains, saves and loads with legal actions, or is refused with the reason."""

import itertools
import math
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import rlplug
from helpers import CONTINUOUS, QUICK, quick
from rlplug import RlplugError
from rlplug.authoring.sameness import same

pytestmark = pytest.mark.filterwarnings("ignore:.*(precision lowered|minimum values are equal)")

WHOLE = st.sampled_from([np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
REAL = st.sampled_from([np.float16, np.float32, np.float64])
SHAPES = st.sampled_from([(), (1,), (2,), (2, 1)])


def starts(dtype, levels):
    """Zero, and both ends of what a byte holds."""
    limits = np.iinfo(dtype)
    return st.sampled_from([0, 1, max(limits.min, -128), min(limits.max, 255) - levels + 1])


@st.composite
def discrete(draw):
    dtype, levels = draw(WHOLE), draw(st.integers(1, 4))
    return spaces.Discrete(levels, start=draw(starts(dtype, levels)), dtype=dtype)


@st.composite
def multi_discrete(draw):
    dtype, levels = draw(WHOLE), draw(st.sampled_from([[2, 2], [3, 1, 2], [[2], [3]], [4], [6] * 8]))
    return spaces.MultiDiscrete(levels, dtype, start=np.full(np.shape(levels), draw(starts(dtype, 6)), dtype))


@st.composite
def whole_box(draw):
    dtype = draw(WHOLE)
    low = draw(starts(dtype, 3))
    return spaces.Box(low, low + 2, draw(SHAPES), dtype)


@st.composite
def real_box(draw):
    dtype, shape = draw(REAL), draw(SHAPES)
    most = np.finfo(dtype).max
    usual = [(-1, 1), (18, 26), (0, 1e-3), (-0.1, 0.7), (-5000, 0), (3, 3)]
    bounds = st.sampled_from([*usual, *usual, (-most, most), (0, np.inf)])
    low, high = np.array([draw(bounds) for _ in range(math.prod(shape))], dtype).T
    return spaces.Box(low.reshape(shape), high.reshape(shape), shape, dtype)


def nested(plain):
    keys = st.sampled_from(["b", "a", "items", "arm.pos"])
    return st.recursive(
        plain,
        lambda parts: (
            st.lists(parts, min_size=1, max_size=2).map(spaces.Tuple)
            | st.dictionaries(keys, parts, min_size=1, max_size=2).map(
                lambda found: spaces.Dict([*found.items()])
            )
        ),
        max_leaves=3,
    )


FINITE = st.one_of(
    discrete(),
    multi_discrete(),
    whole_box(),
    st.sampled_from([1, 2, [2, 1]]).map(spaces.MultiBinary),
    st.just(spaces.Box(0, 1, (2,), np.bool_)),
)
IMAGES = st.builds(
    spaces.Box, st.just(0), st.just(1), st.sampled_from([(12, 12, 2), (1, 36, 36)]), st.just(np.uint8) | REAL
)
OBSERVATIONS = nested(st.one_of(FINITE, real_box(), real_box(), IMAGES))
ANY_ACTIONS = nested(FINITE) | nested(real_box()) | nested(FINITE | real_box())


def parts_of(space, value):
    """Each plain part with its value, Dict keys in sorted order."""
    if isinstance(space, spaces.Dict):
        return [part for key in sorted(space.spaces) for part in parts_of(space[key], value and value[key])]
    if isinstance(space, spaces.Tuple):
        return [part for at, inner in enumerate(space) for part in parts_of(inner, value and value[at])]
    return [(space, value)]


def levels_of(space):
    """The values of each discrete entry."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return [range(a, a + n) for a, n in zip(np.ravel(space.start).tolist(), np.ravel(sizes).tolist())]
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    if space.dtype.kind == "f":
        return []
    return [range(a, b + 1) for a, b in zip(space.low.ravel().tolist(), space.high.ravel().tolist())]


def member(space, rng):
    """Gymnasium's own `sample` and `contains` overflow at the top of a small dtype."""
    if isinstance(space, spaces.Dict):
        return {key: member(part, rng) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(member(part, rng) for part in space)
    if isinstance(space, spaces.Box) and space.dtype.kind != "f":  # an image has too many entries for a loop
        drawn = rng.integers(space.low.astype(int), space.high.astype(int), space.shape, endpoint=True)
        return np.asarray(drawn, space.dtype)[()]
    if levels := levels_of(space):
        return np.array([values[rng.integers(len(values))] for values in levels], space.dtype).reshape(
            space.shape
        )[()]
    return np.asarray(np.clip(rng.random(space.shape), space.low, space.high), space.dtype)


class Drawn(gymnasium.Env):
    """Fails on an action that is outside its space or illegal. `masks` is a form and a place."""

    def __init__(self, observations, actions, masks):
        self.observation_space, self.action_space, self.steps = observations, actions, 0
        self.levels = [values for part, _ in parts_of(actions, None) for values in levels_of(part)]
        self.form, self.place = masks if self.levels else (None, None)
        reals = [part for part, _ in parts_of(actions, None) if not levels_of(part)]
        count, flags = math.prod(map(len, self.levels)), sum(map(len, self.levels))
        if self.form == "listed" and (reals or count > 500):
            self.form = "joined"
        if self.form and not reals and count == flags:  # here the place decides how a flat mask reads
            self.place = "info" if self.form == "listed" else "method"
        if self.place == "method":
            self.action_masks = lambda: self.mask

    def observe(self):
        rng, self.mask = self.np_random, None

        def some(count):
            return (rng.random(count) < 0.4) | (np.arange(count) == rng.integers(count))

        if self.form == "listed":
            every = list(itertools.product(*self.levels))
            self.mask = some(len(every))
            self.is_legal = lambda entries: self.mask[every.index(tuple(entries))]
        elif self.form:
            flags = [some(len(values)) for values in self.levels]
            self.mask = np.concatenate(flags).astype(np.int8)
            if self.form == "tuple" and isinstance(self.action_space, spaces.MultiDiscrete):
                self.mask = tuple(flags)
            self.is_legal = lambda entries: all(
                legal[values.index(entry)] for legal, values, entry in zip(flags, self.levels, entries)
            )
        return member(self.observation_space, rng), {"action_mask": self.mask} if self.place == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def check(self, action):
        entries = []
        for space, value in parts_of(self.action_space, action):
            if isinstance(space, spaces.Discrete):
                assert type(value) is int
            else:
                assert (value.dtype, value.shape) == (space.dtype, space.shape)
            if levels_of(space):
                entries += np.ravel(value).tolist()
            else:
                assert np.all(np.isfinite(value) & (space.low <= value) & (value <= space.high))
        assert all(entry in values for entry, values in zip(entries, self.levels, strict=True))
        assert not self.form or self.is_legal(entries)

    def step(self, action):
        self.check(action)
        self.steps += 1
        obs, info = self.observe()
        return obs, self.np_random.random(), self.np_random.random() < 0.3, False, info


def reason_to_refuse(agent, env):
    """What the docs say that each agent cannot take."""
    actions = [part for part, _ in parts_of(env.action_space, None)]
    reals = [part for part in actions if not levels_of(part)]
    if agent == "tabular-q" and any(
        len(part.shape) == 3 for part, _ in parts_of(env.observation_space, None)
    ):
        return "no row for each image"
    if agent in ("tabular-q", "dqn", "sb3-dqn", "sb3-qrdqn", "sb3-maskable-ppo") and reals:
        return "needs a finite set"
    if agent in ("tabular-q", "dqn", "sb3-dqn", "sb3-qrdqn") and math.prod(map(len, env.levels)) > 100_000:
        return "lists every action"
    if agent == "sac" and (env.levels or all((box.low == box.high).all() for box in reals)):
        return "needs continuous actions"
    for box in reals if agent in ("ppo", "sac") else ():
        if np.isinf(box.high).any() or (box.high == np.finfo(box.dtype).max).any():
            return "say nothing about its range"
    if agent in CONTINUOUS and not any(isinstance(part, spaces.Box) for part in actions):
        return "needs continuous actions"
    if (
        agent.startswith(("sb3", "ppo"))
        and not env.levels
        and all((box.low == box.high).all() for box in reals)
    ):
        return "nothing to choose"
    for box in reals if agent.startswith("sb3") else ():
        if np.isinf(box.high).any() or (agent in CONTINUOUS and (box.high == np.finfo(box.dtype).max).any()):
            return "say nothing about its range"
    return None


@pytest.mark.parametrize("agent", QUICK)
@settings(max_examples=8)
@given(
    seen=OBSERVATIONS,
    done=ANY_ACTIONS,
    masks=st.tuples(st.sampled_from(["joined", "listed", "tuple"]), st.sampled_from(["info", "method"]))
    | st.just((None, None)),
)
def test_an_agent_plays_only_legal_actions_or_is_refused(agent, seen, done, masks):
    envs = []

    def build():
        envs.append(Drawn(seen, done, masks))
        return envs[-1]

    if reason := reason_to_refuse(agent, build()):
        with pytest.raises(RlplugError, match=reason):
            rlplug.train(env=build, agent=quick(agent), steps=64)
        assert not any(env.steps for env in envs)
        return
    with tempfile.TemporaryDirectory() as folder:
        run = rlplug.train(env=build, agent=quick(agent), steps=48, eval_episodes=1, out=Path(folder, "run"))
        loaded = rlplug.load(Path(folder, "run"), env=build).agent
    assert run.summary.get("updates", 1) > 0
    assert not (run.agent.uses_masks and run.summary["swapped_actions"])
    env = build()
    for seed in range(3):
        obs = env.reset(seed=seed)[0]
        for kind in ("policy", "sampling_policy"):
            policies = [getattr(which, kind)(np.random.default_rng(seed)) for which in (run.agent, loaded)]
            if policies[0]:
                chosen = [policy(obs, env.mask) for policy in policies]
                env.check(chosen[0])
                assert same(*chosen)
