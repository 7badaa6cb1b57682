"""A cold room whose compressor runs on a time-of-use tariff, and the thermostat that runs it today."""

import gymnasium
import numpy as np
from gymnasium import spaces

import rlplug

STEPS, HOURS_PER_STEP = 96, 0.25
COLDEST, WARMEST = 1.0, 5.0  # °C
POWER, COOLING = 10.0, 2.4  # kW, and °C an hour for a new compressor
LEAK = 0.035  # the share of the difference to the air outside that gets in each hour


def price(hour):
    """Return the tariff in euros for a kWh: cheap at night, and dear in the evening."""
    return 0.12 if hour < 6 or hour >= 22 else 0.60 if 17 <= hour < 20 else 0.25


class ColdRoom(gymnasium.Env):
    """An episode is one day, in which the compressor is switched on or off every quarter of an hour.

    A plant has a mean `ambient` temperature, a compressor's `efficiency`, and `door_openings` in a working
    hour. Whichever is not given is drawn anew for each day. The reward is minus the bill, and a quarter of an
    hour outside 1 to 5 °C is a violation. It sees the hour, the price, both temperatures and its last action.
    """

    observation_space = spaces.Box(np.float32([0, 0, -40, -40, 0]), np.float32([24, 1, 60, 60, 1]))
    action_space = spaces.Discrete(2)

    def __init__(
        self,
        ambient: float | None = None,
        efficiency: float | None = None,
        door_openings: float | None = None,
    ):
        self.given = {"ambient": ambient, "efficiency": efficiency, "door_openings": door_openings}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        ranges = {"ambient": (12, 34), "efficiency": (0.7, 1.0), "door_openings": (0, 1.5)}
        self.plant = {
            name: self.np_random.uniform(*ranges[name]) if value is None else value
            for name, value in self.given.items()
        }
        self.hour, self.temperature, self.running = 0.0, self.np_random.uniform(3, 4.5), 0
        return self.observe(), {}

    def outside(self):
        return self.plant["ambient"] + 5 * np.cos(2 * np.pi * (self.hour - 15) / 24)

    def observe(self):
        return np.float32([self.hour, price(self.hour), self.temperature, self.outside(), self.running])

    def step(self, action):
        self.running = int(action)
        bill = self.running * POWER * HOURS_PER_STEP * price(self.hour)
        opened = (
            7 <= self.hour < 17 and self.np_random.random() < self.plant["door_openings"] * HOURS_PER_STEP
        )
        warming = (LEAK * HOURS_PER_STEP + 0.01 * opened) * (self.outside() - self.temperature)
        self.temperature += warming - self.running * self.plant["efficiency"] * COOLING * HOURS_PER_STEP
        self.hour += HOURS_PER_STEP
        violations = int(not COLDEST <= self.temperature <= WARMEST)
        info = {"bill": bill, "violations": violations, "temperature": self.temperature}
        return self.observe(), -bill, self.hour == STEPS * HOURS_PER_STEP, False, info


def thermostat(obs, mask):
    """Switch on above 4.5 °C, and off below 3.5 °C."""
    return int(obs[2] > 4.5 - obs[4])


gymnasium.register("ColdRoom-v0", ColdRoom)
rlplug.register("agent", "thermostat", thermostat)
