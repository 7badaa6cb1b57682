"""The options of `dqn`. Those that SB3's DQN has too keep its names and meanings."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from rlplug import CopyOptions, Count, Schedule
from rlplug.nn import DeepAgent, HindsightOptions

_FALLING_RATE: Any = {"start": 3e-3, "end": 0}
_RISING_CORRECTION: Any = {"start": 0.4, "end": 1.0, "fraction": 1.0}


class DqnConfig(CopyOptions, HindsightOptions, DeepAgent.Config):
    """The algorithm's options. Those of the network come with the base."""

    learning_rate: Schedule = Field(
        _FALLING_RATE,
        description="Adam's step size. With boards it starts at 7e-4, and with images at 2.5e-4.",
    )
    batch_size: Count = Field(
        64, ge=1, le=2**16, description="Transitions in each update. With boards or images, 32."
    )
    buffer_size: Count = Field(1_000_000, ge=1, description="How many steps the replay holds.")
    learning_starts: Count = Field(
        1000, ge=0, description="Steps before the first update. By default at most a tenth of the budget."
    )
    train_freq: Count = Field(4, ge=1, description="Steps of each environment between updates.")
    gradient_steps: Count = Field(
        1,
        ge=-1,
        description="Updates each time. By default one for each environment, and -1 is one for each transition.",
    )
    target_update_interval: Count = Field(4, ge=1, description="Steps between updates of the target network.")
    tau: float = Field(
        0.05, gt=0, le=1, description="How far the target network then moves. 1 is a copy. With boards, 0.02."
    )
    first_gamma: float = Field(
        1.0,
        ge=0,
        le=1,
        description="If it is below gamma, the discount to start with. With boards or hindsight, 0.9.",
    )
    gamma_rise_steps: Count = Field(
        180_000,
        ge=0,
        description="The step at which the discount has risen to gamma. By default at most 60% of the budget.",
    )
    max_grad_norm: float | None = Field(10.0, gt=0, description="The gradient is clipped to this length.")
    input_decay: float = Field(
        0.0,
        ge=0,
        description="Weight decay on the numeric inputs, so that noise in them is not learned by heart. "
        "For an observation of 16 or more numbers without memory, 0.5.",
    )
    n_steps: Count = Field(
        5, ge=1, le=1000, description="Rewards that a target adds up before it bootstraps."
    )
    greedy_returns: bool = Field(True, description="An n-step return stops before an exploratory action.")
    loss: Literal["squared", "huber"] = Field("squared", description="How an error counts.")
    double: bool = Field(True, description="The online network picks the action that a target values.")
    dueling: bool = Field(
        True,
        description="The network gives a state's value and each action's advantage. Off where actions pick rows.",
    )
    prioritized: bool = Field(False, description="Replay large errors more often.")
    priority_exponent: float = Field(
        0.6, ge=0, le=1, description="0 is uniform, 1 is in proportion to errors."
    )
    priority_correction: Schedule = Field(
        _RISING_CORRECTION, description="How fully the bias of prioritised replay is undone, from 0 to 1."
    )
    replay: bool = Field(True, description="Off, each update learns from the latest steps alone.")
    target_network: bool = Field(True, description="Off, targets come from the online network.")
    act_with_target: bool = Field(True, description="Act by the target network, an average of recent ones.")
    scale_rewards: bool = Field(
        True, description="Learn in units of a typical reward. Q keeps the real unit."
    )

    null_is_default = (
        *DeepAgent.Config.null_is_default,
        *("learning_rate", "batch_size", "learning_starts", "tau", "first_gamma", "input_decay"),
    )

    @model_validator(mode="after")
    def _has_replay_if_needed(self) -> Self:
        if (self.prioritized or self.hindsight) and not self.replay:
            raise ValueError(f"{'prioritized' if self.prioritized else 'hindsight'} needs replay")
        return self
