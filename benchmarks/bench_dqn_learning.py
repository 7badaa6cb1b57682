"""dqn's one default configuration beside SB3 with RL Zoo's preset for each environment.

The defaults were chosen on seeds from 100 up. These runs use seeds from 0, one thread each.
"""

import statistics
from pathlib import Path
from typing import Any

from timing import chosen, header, row

import rlplug

EXAMPLES = Path(__file__).parent.parent / "examples"

# The values are those of rl_zoo3 2.9.2.
_ZOO_KEYS = (
    "learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma", "target_update_interval",
    "train_freq", "gradient_steps", "exploration_fraction", "exploration_final_eps",
)  # fmt: skip
_ZOO = {
    "CartPole-v1": (50_000, 475, (2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04)),
    "Acrobot-v1": (100_000, -100, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1)),
    "MountainCar-v0": (120_000, -110, (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07)),
    "LunarLander-v3": (100_000, 200, (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1)),
}


def runs(env: str, agent: Any, steps: int | None, seeds: int, episodes: int = 100) -> Any:
    comparison = rlplug.compare(envs=env, agents=[agent], steps=steps, seeds=seeds, eval_episodes=episodes)
    assert not comparison.failures, comparison
    return comparison


def _scores(comparison: Any) -> list[float]:
    return sorted(run.summary["mean_return"] for run in comparison.runs)


def against_zoo() -> None:
    header("Environment", "Steps", "dqn: seeds that pass", "Typical", "s", "SB3: four seeds", "Typical", "s")
    totals = [0.0, 0.0]
    for env, (steps, threshold, values) in _ZOO.items():
        preset = {
            "name": "sb3-dqn",
            "policy_kwargs": {"net_arch": [256, 256]},
            **dict(zip(_ZOO_KEYS, values)),
        }
        ours, theirs = runs(env, "dqn", steps, 10), runs(env, preset, steps, 4)
        took = [statistics.mean(run.summary["seconds"] for run in side.runs) for side in (ours, theirs)]
        totals = [total + part for total, part in zip(totals, took)]
        row(
            *(env, f"{steps:,}", f"{sum(score >= threshold for score in _scores(ours))} of 10"),
            *(
                f"{ours.rows[0]['return']:.1f}",
                f"{took[0]:.1f}",
                ", ".join(f"{score:.0f}" for score in _scores(theirs)),
            ),
            *(f"{theirs.rows[0]['return']:.1f}", f"{took[1]:.0f}"),
        )
    print(f"\nTogether {totals[0]:.1f} s against {totals[1]:.0f} s: a ratio of {totals[1] / totals[0]:.1f}")


def lunar_lander() -> None:
    comparison = runs("LunarLander-v3", "dqn", 300_000, 10)
    print(
        "\nLunarLander-v3 at 300,000 steps:",
        [round(score) for score in _scores(comparison)],
        f"typical {comparison.rows[0]['return']:.0f}, {comparison.rows[0]['seconds']:.0f} s",
    )


def regret() -> None:
    header("Environment", "Agent", "Regret as a share of the optimum: median", "worst")
    for env, agent in [
        ("Breakfast", "dqn"),
        ("Taxi-v4", "dqn"),
        ("BreakfastChaos", "dqn"),
        ("BreakfastChaos", "tabular-q"),
    ]:
        summaries = [run.summary for run in runs(env, agent, 100_000, 10, episodes=1).runs]
        shares = [summary["regret"] / summary["optimal_value"] for summary in summaries]
        row(env, agent, f"{statistics.median(shares):.2%}", f"{max(shares):.2%}")


def pong_on_a_gpu() -> None:
    import torch

    if torch.cuda.is_available():
        summary = rlplug.train(EXAMPLES / "pong.yaml", steps=600_000, eval_episodes=10).summary
        print(f"\nPong after 600,000 steps: {summary['mean_return']:.1f}, in {summary['seconds']:.0f} s")


def ablation() -> None:
    print(rlplug.compare(EXAMPLES / "dqn-ablation.yaml"))


if __name__ == "__main__":
    chosen([against_zoo, lunar_lander, regret, ablation, pong_on_a_gpu])
