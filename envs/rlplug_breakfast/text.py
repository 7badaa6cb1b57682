"""This module draws the kitchen as text."""

from rlplug_breakfast.kitchen import Kitchen, State

_WIDTH = 12


def draw_text(kitchen: Kitchen, state: State) -> str:
    bars = {"owner": _bar(">", state[0] / kitchen.at_table)}
    for dish, stage in zip(kitchen.dishes, state[1:]):
        heat = dish.heat(stage)
        cooked = 0 if stage == dish.ruined else stage / dish.minutes
        bars[dish.name] = _bar("=", cooked) if heat is None else _bar("~", heat)
    lines = [
        f"{part:7}{bars.get(part, ''):{_WIDTH + 3}}{words}" for part, words in kitchen.describe(state).items()
    ]
    return "\n".join([*lines, "Breakfast is served."] if kitchen.is_served(state) else lines) + "\n"


def _bar(mark: str, share: float) -> str:
    return f"[{mark * round(share * _WIDTH):{_WIDTH}}]"
