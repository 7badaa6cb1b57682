"""A registered module may give its outputs in any layout and float dtype."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlplug
from helpers import Scripted, quick, same_agents
from rlplug import nn

LAYOUTS = {
    "last-of-sequence": lambda out: torch.stack([-out, out], dim=1)[:, -1],
    "every-second-column": lambda out: torch.stack([-out, out], dim=2)[..., -1],
    "transposed": lambda out: out.T.contiguous().T,
    "float64": lambda out: out.double(),
}


def registered(name, layout):
    class Module(torch.nn.Linear):
        def forward(self, inputs):
            return layout(super().forward(inputs))

    rlplug.register("network", name, lambda shape, n_outputs: Module(shape[0], n_outputs))
    return name


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_network_gives_contiguous_float32(layout):
    name, observations = registered(layout, LAYOUTS[layout]), np.ones((5, 3), np.float32)
    task = rlplug.make_agent("random", Scripted(spaces.Box(-1, 1, (3,)))).task
    network = nn.Network(task, 2, np.random.default_rng(0), network=name, n_extra=2)
    extra = np.ones((5, 2))
    results = [function(observations, extra) for function in (network, nn.Target(network), network.forward)]
    for result in [*results, network.backward(np.ones((5, 2)), extra=True)]:
        assert (result.dtype, result.flags.c_contiguous) == (np.float32, True)


@pytest.mark.parametrize("agent", ["dqn", "ppo", "sac"])
def test_a_strided_output_trains_as_a_contiguous_one(agent):
    def trained(name, layout):
        options = quick(agent, network=registered(name, layout))
        env = "CartPole-v1" if agent == "dqn" else "Pendulum-v1"
        return rlplug.train(env=env, agent=options, steps=64, eval_episodes=0, diagnose=False)

    assert same_agents(trained("strided", LAYOUTS["last-of-sequence"]), trained("plain", lambda out: out))
