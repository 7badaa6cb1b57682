"""Makes a baseline agent of a plain function."""

from typing import Any

from rlplug.contracts.agent import Policy, StepAgent
from rlplug.contracts.transition import Transition


def function_agent(function: Policy) -> type[StepAgent]:
    class FunctionAgent(StepAgent):
        learns = False
        default_steps = 1_000

        def act(self, obs: Any, mask: Any = None) -> Any:
            return function(obs, mask)

        def observe(self, transition: Transition) -> None:
            pass

    FunctionAgent.__name__ = getattr(function, "__name__", type(function).__name__)
    return FunctionAgent
