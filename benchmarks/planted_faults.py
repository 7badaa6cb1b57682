"""Environments and settings with one thing wrong each, and the finding that each should get."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env[Any, Any]):
    """Walk right to a prize, at a small cost for each step. It is sound unless it is given a `fault`."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, fault: str | None = None) -> None:
        self.fault = fault

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(2, 6))
        self.age = 0
        return self.observe(), {}

    def observe(self) -> np.ndarray:
        return np.float32([0 if self.fault == "frozen" else self.place])

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        moves_right = self.np_random.random() < 0.5 if self.fault == "deaf" else action == 1
        self.place, self.age = max(self.place + (1 if moves_right else -1), 0), self.age + 1
        reward = 0.0 if self.fault == "unpaid" else 1.0 if self.place == 9 else -0.02
        return self.observe(), reward, self.place == 9 or self.age == 30, False, {}


class Market(gymnasium.Env[Any, Any]):
    """Each reset moves on to the next day. The amount to trade is computed, and then never used."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self) -> None:
        self.prices, self.day = np.random.default_rng(0).uniform(-1, 1, (365, 25)), -1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.day, self.hour = (self.day + 1) % 365, 0
        return np.float32([0, self.prices[self.day, 0]]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        self.hour += 1
        price = self.prices[self.day, self.hour]
        return np.float32([self.hour / 24, price]), float(price), self.hour == 24, False, {}


class Quiz(gymnasium.Env[Any, Any]):
    """Say ten times which of two lamps is lit. What is shown is another lamp."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.age = 0
        return 0, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        lit, shown = self.np_random.integers(2, size=2).tolist()
        self.age += 1
        return shown, float(action == lit), self.age == 10, False, {}


class Pump(gymnasium.Env[Any, Any]):
    """Each stroke pays if it is the opposite of the last one, which is not shown."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.age, self.last = 0, None
        return 0, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        reward, self.last, self.age = float(action != self.last), action, self.age + 1
        return 0, reward, self.age == 50, False, {}


class Machine(gymnasium.Env[Any, Any]):
    """Ten steps, ended by truncation. Each pays 1. A machine costs 20, and pays 1 more in each later step."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.age = self.owned = 0
        return 0, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        reward = 1.0 + self.owned - 20 * (action == 1 and not self.owned)
        self.age, self.owned = self.age + 1, max(self.owned, int(action))
        return self.owned, reward, False, self.age == 10, {}


class Tiles(gymnasium.Env[Any, Any]):
    """Slide tiles on a board of 3 by 3, and merge equal ones. A move that is impossible changes nothing."""

    observation_space, action_space = spaces.Box(0, 12, (9,)), spaces.Discrete(4)

    def __init__(self, masked: bool = False) -> None:
        self.masked = masked

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.board, self.age = [0] * 9, 0
        return self.add_tile(), self.info()

    def add_tile(self) -> np.ndarray:
        free = [cell for cell, tile in enumerate(self.board) if not tile]
        self.board[free[int(self.np_random.random() * len(free))]] = 1
        return np.float32(self.board)

    def slid(self, action: int) -> tuple[list[int], float]:
        board, points = [0] * 9, 0.0
        for line in range(3):
            cells = [3 * line + n if action < 2 else line + 3 * n for n in range(3)][:: 1 - 2 * (action % 2)]
            tiles = [self.board[cell] for cell in cells if self.board[cell]]
            if pairs := [n for n in range(len(tiles) - 1) if tiles[n] == tiles[n + 1]]:
                tiles[pairs[0] : pairs[0] + 2] = [tiles[pairs[0]] + 1]
                points += 2 ** tiles[pairs[0]]
            for cell, tile in zip(cells, tiles):
                board[cell] = tile
        return board, points

    def info(self) -> dict[str, Any]:
        self.possible = [self.slid(action)[0] != self.board for action in range(4)]
        return {"action_mask": np.int8(self.possible)} if self.masked else {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        self.age += 1
        if not self.possible[action]:
            return np.float32(self.board), 0.0, False, self.age == 200, {}
        self.board, points = self.slid(action)
        obs, info = self.add_tile(), self.info()
        return obs, points, not any(self.possible), self.age == 200, info


def corridor(fault: str | None) -> dict[str, Any]:
    return {"name": Corridor, "fault": fault}


_HIGH_HILL = {"name": "MountainCar-v0", "max_episode_steps": 80}  # too few to get up
_UNMOVED = {"name": "tabular-q", "learning_rate": 0}
_OVERRATING = {"name": "tabular-q", "initial_q": 1000, "learning_rate": 0.01}
FAULTS: dict[str, tuple[str, dict[str, Any]]] = {
    "an observation that is always zero": ("frozen-observation", {"env": corridor("frozen"), "agent": "dqn"}),
    "a choice that is ignored": ("ignored-actions", {"env": corridor("deaf"), "agent": "tabular-q"}),
    "an amount that is ignored, on days that move on": ("ignored-actions", {"env": Market, "agent": "ppo"}),
    "a reward that is never paid": ("same-return", {"env": corridor("unpaid"), "agent": "dqn"}),
    "a goal that is never reached": ("same-return", {"env": _HIGH_HILL, "agent": "tabular-q"}),
    "a learning rate of zero": ("no-better-than-random", {"env": corridor(None), "agent": _UNMOVED}),
    "a state that is not shown": ("greedy-below-training", {"env": Pump, "agent": "ppo"}),
    "impossible moves without a mask": ("loop", {"env": Tiles, "agent": "dqn"}),
    "a time limit that belongs to the problem": ("time-limit", {"env": Machine, "agent": "dqn"}),
    "the same, for a table": ("time-limit", {"env": Machine, "agent": "tabular-q"}),
    "first values that never fade": ("values-too-high", {"env": corridor(None), "agent": _OVERRATING}),
}
