"""The options of `ppo`. Those that SB3's PPO has too keep its names and meanings."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from rlplug import CopyOptions, Count, Schedule
from rlplug.nn import DeepAgent

_LogStd = Annotated[float, Field(ge=-10, le=2)]
_FALLING_RATE: Any = {"start": 1e-3, "end": 0}
_FALLING_ENTROPY: Any = {"start": 0.05, "end": 0.003, "steps": 50_000}
_CLIP_RANGE: Any = 0.2
_LONGEST_ROLLOUT = 2**22


class PpoConfig(CopyOptions, DeepAgent.Config):
    """The algorithm's options. Those of the networks come with the base, and hold for actor and critic alike."""

    learning_rate: Schedule = Field(
        _FALLING_RATE, description="Adam's step size. With images it starts at 2.5e-4."
    )
    n_steps: Count = Field(
        2048,
        ge=1,
        le=2**20,
        description="Steps of each environment in a rollout. By default 2,048 in all, or fewer on a small budget.",
    )
    batch_size: Count = Field(128, ge=1, le=2**16, description="Steps in each minibatch.")
    n_epochs: Count = Field(10, ge=1, le=1000, description="Passes over each rollout.")
    gae_lambda: float = Field(
        0.95, ge=0, le=1, description="1 judges an action by all later rewards, and 0 by the critic alone."
    )
    clip_range: Schedule = Field(
        _CLIP_RANGE, description="How far an action's probability may change, as a share, in one rollout."
    )
    normalize_advantage: bool | Literal["rollout"] = Field(
        "rollout", description="Standardise the advantages in each rollout. True does it in each minibatch."
    )
    ent_coef: Schedule = Field(
        _FALLING_ENTROPY,
        description="The weight of the policy's entropy in the loss. It falls within the budget. "
        "With continuous actions or init, 0.003.",
    )
    vf_coef: float = Field(0.5, gt=0, description="The weight of the critic's squared error in the loss.")
    fresh_advantages: bool = Field(
        True, description="Each epoch judges the actions by the critic as it is then."
    )
    max_grad_norm: float | None = Field(0.5, gt=0, description="The gradient is clipped to this length.")
    target_kl: float | None = Field(
        None, gt=0, description="Leave a rollout once the policy has moved 1.5 times this far."
    )
    log_std_init: _LogStd | list[_LogStd] = Field(
        -0.7,
        description="The log of the first standard deviation of continuous actions, whose range is -1 to 1. "
        "A list has one for each dimension.",
    )
    scale_rewards: bool = Field(True, description="The critic learns standardised returns.")
    net_arch: list[Annotated[Count, Field(ge=1, le=2**16)]] | None = Field(
        None, max_length=64, description="Hidden layers: [64, 64], or after convolutions [256] or [512]."
    )

    null_is_default = (*DeepAgent.Config.null_is_default, "learning_rate", "n_steps")

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if not self.clip_range.start:
            raise ValueError("with a clip_range of 0 the policy could never change")
        if self.n_steps * self.n_envs > _LONGEST_ROLLOUT:
            raise ValueError(f"a rollout has n_steps × n_envs steps, and the limit is {_LONGEST_ROLLOUT:,}")
        return self
