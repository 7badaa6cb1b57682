"""Environments such as a user would bring, in any size. No default of rlplug was chosen on them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import rlplug


class Depot(rlplug.ModelEnv):
    """Order up to five crates a day. They arrive the next morning, and must fit on the shelf."""

    def __init__(self, shelf: int = 50) -> None:
        self.shelf = shelf
        self.observation_space = spaces.Dict(
            stock=spaces.Discrete(shelf + 1), ordered=spaces.Discrete(6), weekday=spaces.Discrete(7)
        )
        self.action_space = spaces.Discrete(6)

    def starts(self) -> list[Any]:
        return [(1.0, (0, 0, 0))]

    def observation(self, state: Any) -> dict[str, int]:
        return dict(zip(("stock", "ordered", "weekday"), state))

    def legal_actions(self, state: Any) -> list[bool]:
        return [state[0] + state[1] + order <= self.shelf for order in range(6)]

    def outcomes(self, state: Any, order: int) -> list[Any]:
        stock, weekday = state[0] + state[1], state[2]
        sales = [min(stock, demand + (weekday == 5)) for demand in range(5)]
        return [
            (0.2, (stock - sold, order, (weekday + 1) % 7), 3 * sold - order - 0.1 * stock, False)
            for sold in sales
        ]


class Boiler(gymnasium.Env[Any, Any]):
    """Keep a temperature near zero. Only the first of the sensors tells anything."""

    def __init__(self, sensors: int = 8) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, (sensors,))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.heat = self.np_random.uniform(-2, 2)
        return self.read(), {}

    def read(self) -> np.ndarray:
        readings = self.np_random.standard_normal(self.observation_space.shape, np.float32)
        readings[0] = self.heat
        return readings

    def step(self, action: int) -> tuple[Any, float, bool, bool, Any]:
        self.heat += 0.2 * (action - 1) + 0.05 * self.np_random.normal()
        return self.read(), -abs(self.heat), False, False, {}


class Valve(Boiler):
    """A boiler whose heat can be set anywhere from 0 to 2."""

    def __init__(self, sensors: int = 8) -> None:
        super().__init__(sensors)
        self.action_space = spaces.Box(0, 2, (1,))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        return super().step(float(action[0]))


class Inventory(gymnasium.Env[Any, Any]):
    """Order up to five crates of each item a day. What would not fit on an item's shelf is masked."""

    SHELF = 10

    def __init__(self, items: int = 8) -> None:
        self.observation_space = spaces.Box(0, self.SHELF, (items,))
        self.action_space = spaces.MultiDiscrete([6] * items)
        self.demand, self.price = np.linspace(0.5, 4, items), np.linspace(4, 2, items)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        self.stock = self.np_random.integers(0, self.SHELF + 1, len(self.demand))
        return self.stock.astype(np.float32), {}

    def action_masks(self) -> np.ndarray:
        return (self.stock[:, None] + np.arange(6) <= self.SHELF).ravel()

    def step(self, orders: np.ndarray) -> tuple[Any, float, bool, bool, Any]:
        sold = np.minimum(self.stock, self.np_random.poisson(self.demand))
        self.stock = self.stock - sold + orders
        profit = self.price @ sold - orders.sum() - 0.5 * np.count_nonzero(orders) - 0.2 * self.stock.sum()
        return self.stock.astype(np.float32), float(profit), False, False, {}


gymnasium.register("Inventory-v0", Inventory, max_episode_steps=100)
gymnasium.register("Valve-v0", Valve, max_episode_steps=100)
gymnasium.register("Depot-v0", Depot, max_episode_steps=100)
gymnasium.register("Boiler-v0", Boiler, max_episode_steps=100)
