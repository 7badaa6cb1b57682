"""The algorithms of sb3-contrib."""

import numpy as np
import sb3_contrib

from rlplug_sb3.agent import Sb3Agent, Sb3QAgent
from rlplug_sb3.algorithms import SMALL, Continuous
from rlplug_sb3.policies import Policy


class MaskablePpo(Sb3Agent):
    """sb3-contrib's PPO with masks."""

    algorithm, actions, uses_masks = sb3_contrib.MaskablePPO, "finite", True


class RecurrentPpo(Sb3Agent):
    """sb3-contrib's PPO with an LSTM. Only `policy` carries its state through an episode, and `act` does not."""

    algorithm = sb3_contrib.RecurrentPPO
    has_memory = True
    takes_multi_spaces = False
    check_options = {"learning_rate": 3e-3, "n_epochs": 4, "policy_kwargs": {"lstm_hidden_size": 16}}

    def policy(self, rng: np.random.Generator) -> Policy:
        return self._episode_policy(None)


class QrDqn(Sb3QAgent):
    """sb3-contrib's QR-DQN."""

    algorithm = sb3_contrib.QRDQN
    check_options = SMALL | {"tau": 1, "target_update_interval": 100, "policy_kwargs": {"n_quantiles": 8}}


class Trpo(Sb3Agent):
    """sb3-contrib's TRPO."""

    algorithm = sb3_contrib.TRPO


class Tqc(Continuous):
    """sb3-contrib's TQC."""

    algorithm = sb3_contrib.TQC
    check_options = SMALL
