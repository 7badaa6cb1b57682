"""dqn beside SB3 and SBX, with the same algorithm and settings, warm, each at its best thread count.

Every timing has a process of its own, because JAX and torch would share their thread pools otherwise.
"""

import json
import os
import sys
from functools import partial
from typing import Any
from unittest.mock import patch

import psutil
from timing import WITHOUT_AVX512, at_each_thread_count, chosen, header, python, row, seconds

ATARI = {"name": "ale_py:ALE/Pong-v5", "frameskip": 1, "repeat_action_probability": 0}
ATARI_WRAPPERS = ["AtariPreprocessing", {"name": "FrameStackObservation", "stack_size": 4}]
SHARED = {
    "learning_rate": 1e-4,
    "learning_starts": 100,
    "target_update_interval": 1000,
    "buffer_size": 100_000,
}
AS_SB3 = {"tau": 1, "n_steps": 1, "loss": "huber"} | dict.fromkeys(
    ("double", "dueling", "layer_norm", "normalize", "scale_rewards", "act_with_target"), False
)


def measure(
    side: str, env: str, hidden: list[int], batch: int, every: int, steps: int, threads: int, device: str
) -> None:
    import rlplug

    place = {"env": ATARI, "wrappers": ATARI_WRAPPERS} if env == "Pong" else {"env": env}
    shared: dict[str, Any] = {**SHARED, "batch_size": batch, "train_freq": every}
    if side.startswith("rlplug"):
        extra = {
            "rlplug": AS_SB3,
            "rlplug-options": {"prioritized": True},
            "rlplug-float32": AS_SB3 | {"precision": "float32"},
        }
        agent = {
            "name": "dqn",
            **shared,
            **extra[side],
            "net_arch": hidden,
            "threads": threads,
            "device": device,
        }
        exploration = {"name": "epsilon-greedy", "epsilon": {"start": 1, "end": 0.05, "fraction": 0.1}}

        def train(n: int) -> Any:
            return rlplug.train(
                **place, agent=agent, exploration=exploration, steps=n, eval_episodes=0, masks="off"
            )
    else:
        import stable_baselines3 as sb3
        import torch

        torch.set_num_threads(threads)
        algorithm = __import__("sbx").DQN if side == "sbx" else sb3.DQN
        if env == "Pong":  # SB3's own convolutional network ends in a layer of 512
            shared |= {"policy": "CnnPolicy"}
        else:
            shared |= {
                "policy": "MlpPolicy",
                "policy_kwargs": {"net_arch": hidden},
            }
        models = [
            algorithm(
                env=rlplug.make_env(place["env"], wrappers=place.get("wrappers")),
                seed=0,
                device=device,
                **shared,
            )
        ]

        def train(n: int) -> Any:
            return models[0].learn(n)  # one model, so that JAX compiles only in the warm-up

    train(300)
    before, kept = psutil.Process().memory_info().rss, []
    took = seconds(lambda: kept.append(train(steps)))
    print(json.dumps([steps / took, (psutil.Process().memory_info().rss - before) / steps]))


def best(side: str, case: tuple[Any, ...], steps: int, device: str = "cpu") -> tuple[float, float]:
    """Steps a second and bytes a step."""
    given = dict(zip(("env", "hidden", "batch", "every"), case))
    return max(at_each_thread_count(__file__, side=side, **given, steps=steps, device=device))


VECTORS = [
    ("CartPole-v1", [64, 64], 32, 4, 300_000, 20_000),
    ("Taxi-v4", [64, 64], 32, 4, 100_000, 10_000),
    ("LunarLander-v3", [128, 128], 64, 4, 50_000, 8_000),
    ("Acrobot-v1", [256, 256], 128, 1, 6_000, 3_000),
    ("Acrobot-v1", [1024, 1024], 256, 1, 400, 300),
]


def vectors(cases: list[Any] = VECTORS) -> None:
    header(
        "Environment, layers, batch, steps an update",
        "rlplug",
        "SB3",
        "SBX",
        "Ratio to the faster",
        "rlplug, options on",
    )
    for *case, ours, theirs in cases:
        speed = partial(lambda side, steps: best(side, tuple(case), steps)[0])  # noqa: B023
        rlplug, sb3, sbx = speed("rlplug", ours), speed("sb3", theirs), speed("sbx", theirs)
        label = f"{case[0]}, {'×'.join(map(str, case[1]))}, {case[2]}, {case[3]}"
        row(
            label,
            f"{rlplug:,.0f}",
            f"{sb3:,.0f}",
            f"{sbx:,.0f}",
            f"{rlplug / max(sb3, sbx):.1f}",
            f"{speed('rlplug-options', ours):,.0f}",
        )


def avx2() -> None:
    """Two of the rows again, with every library held to the instructions of a processor without AVX-512."""
    with patch.dict(os.environ, WITHOUT_AVX512):
        vectors([VECTORS[0], VECTORS[3]])


def pixels(
    device: str = "cpu",
    steps: int = 2_000,
    sides: tuple[str, ...] = ("sb3", "sbx", "rlplug", "rlplug-float32"),
) -> None:
    header(f"Pong on {device}", "steps/s", "Ratio to the faster peer", "Memory growth a step, kB")
    results = {
        side: best(side, ("Pong", [512], 32, 4), steps // 5 if side == "sbx" else steps, device)
        for side in sides
    }
    peer = max(speed for side, (speed, _) in results.items() if not side.startswith("rlplug"))
    for side, (speed, _) in results.items():
        # Memory is measured in a longer run with few updates, so that only the replay grows.
        filling = json.dumps(
            {
                "side": side,
                "env": "Pong",
                "hidden": [512],
                "batch": 32,
                "every": 100,
                "steps": 10_000,
                "threads": 1,
                "device": device,
            }
        )
        memory = (
            json.loads(python(__file__, "measure", filling).splitlines()[-1])[1]
            if side in ("sb3", "rlplug") and device == "cpu"
            else None
        )
        row(side, f"{speed:,.0f}", f"{speed / peer:.2f}", f"{memory / 1e3:.0f}" if memory else "")


def gpu() -> None:
    import torch

    if torch.cuda.is_available():
        pixels("cuda", 10_000, ("sb3", "rlplug"))


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        measure(**json.loads(sys.argv[2]))
    else:
        chosen([vectors, avx2, pixels, gpu])
