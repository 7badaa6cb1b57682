"""A home battery that buys and sells electricity at the prices in a CSV file, and the rule that runs it today."""

import csv
from collections import defaultdict
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import rlplug

SELL, WAIT, BUY = range(3)
CAPACITY, POWER, EFFICIENCY = 10.0, 2.5, 0.9  # kWh, kW, and the share that comes back out


class Battery(gymnasium.Env):
    """An episode is one day of `months`: the next one, or the one that the reset option `day` counts from 0.

    It sees the hour, its charge, and how far the price and the best of the next six lie above the day's mean,
    as prices are set a day ahead. The reward is in cents.
    """

    observation_space = spaces.Box(np.float32([0, 0, -50, -50, -50]), np.float32([24, CAPACITY, 50, 50, 50]))
    action_space = spaces.Discrete(3)

    def __init__(self, prices: str = "prices.csv", months: tuple[int, ...] = tuple(range(1, 13))):
        days = defaultdict(list)
        with Path(prices).open(newline="", encoding="utf-8-sig") as file:
            for row in csv.DictReader(file):
                if int(row["date"][5:7]) in months:
                    days[row["date"]].append(float(row["price"]))
        self.days, self.next_day = np.array(list(days.values())), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = (options or {}).get("day", self.next_day)
        self.next_day = (self.day + 1) % len(self.days)
        self.hour, self.charge = 0, 0.0
        return self.observe(), {}

    def observe(self):
        today = self.days[self.day]
        ahead = today[min(self.hour, 23) :][:7] - today.mean()
        return np.float32([self.hour, self.charge, ahead[0], ahead.min(), ahead.max()])

    def step(self, action):
        bought = min(max((action - WAIT) * POWER, -self.charge), CAPACITY - self.charge)
        cost = self.days[self.day, self.hour] * bought * (1 if bought > 0 else EFFICIENCY)
        self.hour, self.charge = self.hour + 1, self.charge + bought
        return self.observe(), -cost, self.hour == 24, False, {}


def timer(obs, mask):
    """Charge at night, and sell in the evening."""
    return BUY if 1 <= obs[0] <= 4 else SELL if 17 <= obs[0] <= 20 else WAIT


gymnasium.register("Battery-v0", Battery)
rlplug.register("agent", "timer", timer)
