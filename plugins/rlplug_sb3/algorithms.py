"""SB3's own algorithms."""

import stable_baselines3 as sb3

from rlplug_sb3.agent import Sb3Agent, Sb3QAgent

_RATES = {"low": 1e-4, "high": 3e-3, "log": True}
SMALL = {
    "learning_starts": 300,
    "batch_size": 64,
    "tau": 0.05,
    "learning_rate": 1e-3,
    "policy_kwargs": {"net_arch": [32, 32]},
}
# By SB3's defaults, TD3 and DDPG do not explore at all after their warm-up.
_WITH_NOISE = SMALL | {
    "noise_type": "normal",
    "noise_std": 1.0,
    "train_freq": 2,
    "learning_rate": 3e-3,
    "policy_kwargs": {"net_arch": {"pi": [], "qf": [32, 32]}},
}


class Dqn(Sb3QAgent):
    """SB3's DQN."""

    algorithm = sb3.DQN
    search_space = {"learning_rate": _RATES, "target_update_interval": [100, 1000, 10_000], "n_steps": [1, 3]}


class Ppo(Sb3Agent):
    """SB3's PPO."""

    algorithm = sb3.PPO
    search_space = {"learning_rate": _RATES, "n_steps": [256, 1024, 2048], "ent_coef": [0.0, 0.01]}


class A2c(Sb3Agent):
    """SB3's A2C."""

    algorithm = sb3.A2C
    check_options = {
        "learning_rate": 0.02,
        "n_steps": 32,
        "ent_coef": 0.05,
        "policy_kwargs": {"net_arch": []},
    }
    search_space = {"learning_rate": _RATES, "n_steps": [5, 16, 64], "ent_coef": [0.0, 0.01]}


class Continuous(Sb3Agent):
    """The base of the off-policy algorithms for continuous actions."""

    actions, default_steps = "continuous", 20_000
    search_space = {"learning_rate": _RATES, "tau": [0.005, 0.02]}


class Sac(Continuous):
    """SB3's SAC."""

    algorithm = sb3.SAC
    check_options = SMALL


class Td3(Continuous):
    """SB3's TD3."""

    algorithm = sb3.TD3
    check_options = _WITH_NOISE


class Ddpg(Continuous):
    """SB3's DDPG."""

    algorithm = sb3.DDPG
    check_options = _WITH_NOISE
