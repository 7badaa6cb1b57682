"""Defines schedules, which are values that change as training goes on."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_serializer, model_validator

from rlplug.config.options import Count, Options


def interpolate(start: float, end: float, steps: float, exponential: float, step: int) -> float:
    """Return a schedule's value at `step`. Compiled loops run this same function."""
    if step >= steps:
        return end
    if exponential:
        return start * (end / start) ** (step / steps)
    return start + (end - start) * (step / steps)


class Schedule(Options):
    """A schedule is a number, or a ramp from `start` to `end`. Call it with a step to get its value there."""

    start: float = Field(ge=0)
    end: float = Field(ge=0)
    fraction: float | None = Field(None, gt=0, le=1)
    steps: Count | None = Field(None, ge=1)
    shape: Literal["linear", "exponential"] = "linear"

    @model_validator(mode="before")
    @classmethod
    def _number_is_constant(cls, given: Any) -> Any:
        if isinstance(given, dict | Schedule):
            return given
        try:
            value = float(given)
        except TypeError, ValueError:
            value = -1.0
        if isinstance(given, bool) or not 0 <= value < float("inf"):
            raise ValueError("should be a number from 0 up, or a schedule with a start and an end")
        return {"start": value, "end": value}

    @model_validator(mode="after")
    def _is_one_ramp(self) -> Self:
        if self.fraction is not None and self.steps is not None:
            raise ValueError("a schedule takes fraction or steps, not both")
        if self.shape == "exponential" and min(self.start, self.end) == 0:
            raise ValueError("an exponential schedule cannot start or end at 0")
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, fields: Callable[[Any], dict[str, Any]]) -> Any:
        if self.start == self.end:
            return self.start
        return {key: value for key, value in fields(self).items() if value not in (None, "linear")}

    @classmethod
    def falling(cls, start: float, budget: int) -> Self:
        """Return a schedule that falls from `start` to 0 over the budget."""
        return cls(start=start, end=0, steps=max(budget, 1), fraction=None)

    def fixed(self, budget: int) -> Self:
        """Return the same schedule in absolute steps. With no length given, it spans the budget."""
        if self.steps is not None or self.start == self.end:
            return self
        steps = max(1, round((self.fraction or 1.0) * budget))
        return self.model_copy(update={"steps": steps, "fraction": None})

    @property
    def terms(self) -> tuple[float, float, float, float]:
        """These are the arguments that `rlplug.kernels.interpolate` takes before the step."""
        return self.start, self.end, float(self.steps or 0), float(self.shape == "exponential")

    def function(self) -> Callable[[int], float]:
        """Return a callable that is quicker than the schedule itself, for hot loops."""
        return partial(interpolate, *self.terms)

    def __call__(self, step: int) -> float:
        return interpolate(*self.terms, step)


def _at_most_one(schedule: Schedule) -> Schedule:
    if max(schedule.start, schedule.end) > 1:
        raise ValueError("should stay between 0 and 1")
    return schedule


UnitSchedule = Annotated[Schedule, AfterValidator(_at_most_one)]


def with_fixed_schedules[T: Options](options: T, budget: int) -> T:
    changes: dict[str, Any] = {}
    for name, value in options:
        if isinstance(value, Schedule):
            changes[name] = value.fixed(budget)
        elif isinstance(value, Options):
            changes[name] = with_fixed_schedules(value, budget)
    return options.model_copy(update=changes)
