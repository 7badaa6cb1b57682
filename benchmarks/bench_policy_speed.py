"""ppo and sac beside SB3, SBX and RLtools, with the same algorithm and settings, warm, each at its best thread count.

RLtools needs a C++ compiler. Nothing is evaluated.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import gymnasium
from timing import at_each_thread_count, chosen, header, row, seconds

PLAIN = {"layer_norm": False, "normalize": False, "scale_rewards": False, "learning_rate": 3e-4}
AS_SB3 = {
    "ppo": PLAIN
    | {
        "n_steps": 2048,
        "n_epochs": 10,
        "gae_lambda": 0.95,
        "ent_coef": 0,
        "fresh_advantages": False,
        "normalize_advantage": True,
        "log_std_init": 0,
        "activation": "tanh",
    },
    "sac": PLAIN
    | {
        "learning_starts": 100,
        "train_freq": 1,
        "policy_delay": 1,
        "tau": 0.005,
        "n_steps": 1,
        "ent_coef": "auto",
        "target_entropy": "auto",
        "pessimism": 1,
        "caution": 0,
        "act_with_target": False,
    },
}
WARM_UP = {"ppo": 2048, "sac": 300}


def trainer(side: str, agent: str, env: str, width: int, batch: int, threads: int) -> Callable[[int], Any]:
    """A function that trains for some steps."""
    if side == "rlplug":
        import rlplug

        options = {
            "name": agent,
            **AS_SB3[agent],
            "net_arch": [width] * 2,
            "batch_size": batch,
            "threads": threads,
        }
        return lambda steps: rlplug.train(env=env, agent=options, steps=steps, eval_episodes=0)
    if side == "rltools":
        import rltools

        sizes = {"HIDDEN_DIM": width, "BATCH_SIZE": batch}
        state = rltools.SAC(
            lambda: gymnasium.wrappers.RescaleAction(gymnasium.make(env), -1, 1),
            enable_evaluation=False,
            interface_name=f"width{width}",
            STEP_LIMIT=100_000,
            **{f"{part}_{name}": size for part in ("ACTOR", "CRITIC") for name, size in sizes.items()},
        ).State(0)
        return lambda steps: [state.step() for _ in range(steps)]

    import torch

    torch.set_num_threads(threads)
    algorithm = getattr(__import__("sbx" if side == "sbx" else "stable_baselines3"), agent.upper())
    # One model, so that JAX compiles only in the warm-up.
    model = algorithm("MlpPolicy", env, batch_size=batch, policy_kwargs={"net_arch": [width] * 2}, seed=0)
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def measure(steps: int, **case: Any) -> None:
    train = trainer(**case)
    train(WARM_UP[case["agent"]])
    took = seconds(lambda: train(steps))
    # A new rlplug run takes its first 100 steps without updates, and the peers have those behind them.
    print((steps - 100 if case["side"] == "rlplug" and case["agent"] == "sac" else steps) / took)


def table(agent: str, cases: list[tuple[str, int, int, dict[str, int]]]) -> None:
    header(f"{agent}: environment, layers, batch", *cases[0][3], "Ratio to the fastest peer")
    for env, width, batch, budgets in cases:
        case = {"agent": agent, "env": env, "width": width, "batch": batch}
        ours, *peers = (
            max(at_each_thread_count(__file__, side=side, steps=steps, **case))
            for side, steps in budgets.items()
        )
        row(
            f"{env}, {width}×{width}, {batch}",
            *(f"{speed:,.0f}" for speed in (ours, *peers)),
            f"{ours / max(peers):.1f}",
        )


def ppo() -> None:
    budgets = {"rlplug": 100 * 2048, "sb3": 5 * 2048, "sbx": 5 * 2048}
    table("ppo", [(env, 64, 64, budgets) for env in ("CartPole-v1", "Pendulum-v1")])


def sac() -> None:
    small = {"rlplug": 20_000, "sb3": 1000, "sbx": 3000, "rltools": 15_000}
    large = {"rlplug": 1500, "sb3": 500, "sbx": 600, "rltools": 600}
    table("sac", [("Pendulum-v1", 64, 100, small), ("Pendulum-v1", 256, 256, large)])


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        measure(**json.loads(sys.argv[2]))
    else:
        chosen([ppo, sac])
