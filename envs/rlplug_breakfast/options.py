"""These are the kitchen's options. Each member of the family is a set of defaults for them."""

import copy
from typing import Any, Literal

from pydantic import Field, create_model, field_validator

from rlplug import Count, Options

DishName = Literal["coffee", "toast", "eggs"]


def _minutes(default: int, meaning: str) -> Any:
    return Field(default, ge=1, le=120, description=meaning)


def _chance(default: float, meaning: str) -> Any:
    return Field(default, ge=0, lt=1, description=meaning)


class KitchenOptions(Options):
    """These options set a kitchen's dishes, times, rewards and mishaps."""

    dishes: list[DishName] = Field(["coffee", "toast", "eggs"], min_length=1, description="What to make.")
    coffee_minutes: Count = _minutes(12, "How long the coffee brews.")
    toast_minutes: Count = _minutes(3, "How long the toast takes.")
    eggs_minutes: Count = _minutes(6, "How long the eggs take.")
    coffee_cooling: Count = _minutes(10, "Minutes from fresh coffee to cold coffee.")
    toast_cooling: Count = _minutes(5, "Minutes from fresh toast to cold toast.")
    eggs_cooling: Count = _minutes(6, "Minutes from fresh eggs to cold eggs.")
    walk_minutes: Count = _minutes(10, "About how long the owner takes from bed to table.")
    dawdle_chance: float = _chance(0.1, "The chance that the owner gets no further in a minute.")
    dish_reward: float = Field(10.0, description="For a dish served fresh. It falls to 0 as the dish cools.")
    waiting_cost: float = Field(2.0, description="For each minute that the owner waits at the table.")
    leaves_at: Count | None = Field(None, ge=1, le=240, description="The minute at which the owner must go.")
    sleep_reward: float = Field(0.0, description="For each minute that the owner sleeps.")
    hunger_cost: float = Field(20.0, description="For leaving without breakfast.")
    doze_chance: float = _chance(0.0, "The chance, each minute in the bedroom, of falling asleep again.")
    bad_egg_chance: float = _chance(0.0, "The chance that the eggs turn out to have gone off.")
    burn_chance: float = _chance(0.0, "The chance that the toast comes out burnt.")
    fly_chance: float = _chance(0.0, "The chance, each minute, that a fly comes in.")
    miss_chance: float = _chance(0.2, "The chance that a swat misses.")
    fly_cost: float = Field(1.0, description="For each minute with a fly on the counter.")
    action_mask: bool = Field(False, description="Give a mask that rules out actions with no effect.")

    @field_validator("dishes")
    @classmethod
    def _each_once(cls, dishes: list[DishName]) -> list[DishName]:
        if len(set(dishes)) < len(dishes):
            raise ValueError("should name each dish once")
        return dishes


def with_defaults(**defaults: Any) -> type[KitchenOptions]:
    fields: dict[str, Any] = {}
    for name, default in defaults.items():
        original = KitchenOptions.model_fields[name]
        field = Field(default, description=original.description)
        field.metadata = copy.copy(original.metadata)
        fields[name] = original.annotation, field
    return create_model("KitchenOptions", __base__=KitchenOptions, **fields)
