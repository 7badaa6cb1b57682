"""Writes prices.csv: a year of made-up hourly electricity prices, in cents for a kilowatt-hour."""

import csv
from datetime import date, timedelta
from pathlib import Path

import numpy as np

HOURS = np.arange(24)


def bump(hour: float, width: float) -> np.ndarray:
    return np.exp(-(((HOURS - hour) / width) ** 2))


def prices_on(day: date, level: float, rng: np.random.Generator) -> np.ndarray:
    """Demand peaks in the morning and the evening, less so at weekends. Sun and wind make power cheap."""
    summer = 0.5 - 0.5 * np.cos(2 * np.pi * day.timetuple().tm_yday / 365)
    demand = (0.5 if day.weekday() >= 5 else 1.0) * (8 * bump(8, 2) + 14 * bump(rng.normal(18.5, 1), 2))
    sun = (4 + 12 * summer) * rng.uniform(0.2, 1) * bump(13, 3)
    wind = rng.exponential(4) * bump(rng.uniform(0, 24), 4)
    return level + demand - 4 * bump(3, 3) - sun - wind + rng.normal(0, 1, 24)


if __name__ == "__main__":
    rng, level = np.random.default_rng(0), 22.0
    with Path("prices.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["date", "hour", "price"])
        for day in (date(2025, 1, 1) + timedelta(number) for number in range(365)):
            level += 0.2 * (22 - level) + rng.normal(0, 1.5)
            writer.writerows(
                [day, hour, f"{price:.2f}"] for hour, price in enumerate(prices_on(day, level, rng))
            )
