"""These are the breakfast family's Gymnasium environments."""

from collections.abc import Sequence
from typing import Any

from gymnasium import spaces

from rlplug import ModelEnv, RlplugError
from rlplug_breakfast.kitchen import Kitchen, State
from rlplug_breakfast.options import KitchenOptions, with_defaults


class Breakfast(ModelEnv):
    """A robot makes breakfast for an owner who is still in bed."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}
    Config = KitchenOptions

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self.render_mode = render_mode
        self.kitchen = Kitchen(self.Config.parse(options, type(self).__name__))
        self.observation_space = spaces.MultiDiscrete(self.kitchen.sizes)
        self.action_names = [*self.kitchen.action_names]
        self.action_space = spaces.Discrete(len(self.action_names))

    def starts(self) -> Sequence[tuple[float, State]]:
        return [(1.0, (0,) * len(self.kitchen.sizes))]

    def outcomes(self, state: State, action: int) -> Sequence[Any]:
        if not 0 <= action < len(self.kitchen.action_names):
            raise RlplugError(f"The action {action} is not in {self.action_space}.")
        return self.kitchen.outcomes(state, action)

    def legal_actions(self, state: State) -> Sequence[bool] | None:
        if not self.kitchen.options.action_mask:
            return None
        return [a == 0 or self.kitchen.has_effect(state, a) for a in range(len(self.kitchen.action_names))]

    def state_name(self, state: State) -> str:
        return ", ".join(f"{part} {words}" for part, words in self.kitchen.describe(state).items())

    def render(self) -> Any:
        if self.render_mode == "ansi":
            from rlplug_breakfast.text import draw_text

            return draw_text(self.kitchen, self.state)
        if self.render_mode == "rgb_array":
            from rlplug_breakfast.picture import draw_picture

            return draw_picture(self.kitchen, self.state)
        return None


class BreakfastCoffee(Breakfast):
    """This is the smallest of the family, with one dish."""

    Config = with_defaults(dishes=["coffee"], coffee_minutes=2, coffee_cooling=3, walk_minutes=5)


class BreakfastClock(Breakfast):
    """Here the owner must eat before leaving at a fixed minute."""

    Config = with_defaults(dishes=["coffee", "toast"], leaves_at=25, sleep_reward=1.0)


class BreakfastChaos(Breakfast):
    """This is the largest of the family, in which things go wrong at random."""

    Config = with_defaults(doze_chance=0.1, bad_egg_chance=0.25, burn_chance=0.25, fly_chance=0.1)
