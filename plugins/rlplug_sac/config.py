"""The options of `sac`. Those that SB3's SAC has too keep its names and meanings."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from rlplug import CopyOptions, Count, Schedule
from rlplug.nn import DeepAgent, HindsightOptions

_FALLING_RATE: Any = {"start": 2e-3, "end": 0}


class SacConfig(CopyOptions, HindsightOptions, DeepAgent.Config):
    """The algorithm's options. Those of the networks come with the base, and hold for actor and critics alike."""

    learning_rate: Schedule = Field(
        _FALLING_RATE, description="Adam's step size. With images it starts at 3e-4."
    )
    batch_size: Count = Field(128, ge=1, le=2**16, description="Transitions in each update. With images, 32.")
    buffer_size: Count = Field(1_000_000, ge=1, description="How many steps the replay holds.")
    learning_starts: Count = Field(
        5000,
        ge=0,
        description="Random steps before the first update. By default at most a tenth of the budget, "
        "and 500 with hindsight.",
    )
    train_freq: Count = Field(2, ge=1, description="Steps of each environment between updates.")
    gradient_steps: Count = Field(
        1,
        ge=-1,
        description="Updates each time. By default one for each environment, and -1 is one for each transition.",
    )
    policy_delay: Count = Field(2, ge=1, description="Updates of the critics for each one of the actor.")
    target_update_interval: Count = Field(1, ge=1, description="Updates between moves of the target critics.")
    tau: float = Field(0.01, gt=0, le=1, description="How far the target critics then move. 1 is a copy.")
    n_steps: Count = Field(
        3, ge=1, le=1000, description="Rewards that a target adds up before it bootstraps."
    )
    one_step_until: Count = Field(
        15_000,
        ge=0,
        description="Actions before this step explore widely, so no return of several steps includes their cost. "
        "By default 10,000 after learning_starts, and 0 with init.",
    )
    ent_coef: float | str = Field(
        "auto_0.3",
        description="The entropy's weight: a number, auto to learn it, or auto_0.1 to learn it from 0.1.",
    )
    target_entropy: float | Literal["auto"] = Field(
        -0.5,
        description="What a learned ent_coef aims at. By default -0.5 for each action dimension, and with auto -1.",
    )
    pessimism: float = Field(
        0.0, ge=0, le=1, description="1 trusts the lower critic, and 0 the mean of the two."
    )
    caution: float = Field(
        1.5,
        ge=0,
        description="Pulls the first policy towards mid-range actions. It fades by three times learning_starts.",
    )
    act_with_target: bool = Field(True, description="Act by an average of recent actors.")
    scale_rewards: bool = Field(True, description="Learn in units of a typical reward.")
    actor_net_arch: list[Annotated[Count, Field(ge=1, le=2**16)]] | None = Field(
        None,
        max_length=64,
        description="The actor's hidden layers. [64, 64] if there is no image and net_arch has its default "
        "value, and otherwise net_arch.",
    )

    when_not_stored = {"one_step_until": 0}
    null_is_default = (
        *DeepAgent.Config.null_is_default,
        *("learning_rate", "batch_size", "learning_starts", "gradient_steps"),
        *("n_steps", "target_entropy", "actor_net_arch"),
    )

    @field_validator("ent_coef", mode="before")
    @classmethod
    def _is_a_weight(cls, given: Any) -> Any:
        learned = isinstance(given, str) and given.startswith("auto")
        try:
            start = _start_of(given)
        except TypeError, ValueError:
            start = -1.0
        if isinstance(given, bool) or not 0 <= start < math.inf or (learned and not start):
            raise ValueError("should be a number from 0 up, auto, or auto_ and a first value, as in auto_0.1")
        return given if learned else start

    @property
    def first_ent_coef(self) -> float:
        return _start_of(self.ent_coef)


def _start_of(ent_coef: Any) -> float:
    if not isinstance(ent_coef, str):
        return float(ent_coef)
    return 1.0 if ent_coef == "auto" else float(ent_coef.removeprefix("auto_"))
