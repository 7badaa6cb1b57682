"""What several copies of an environment gain: as a batch in this process, and in processes of their own."""

import time
from functools import partial
from typing import Any

from gymnasium.envs.classic_control import CartPoleEnv
from timing import chosen, header, medians, row

import rlplug


class Waiting(CartPoleEnv):
    """A simulator that answers after 5 ms."""

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


def batch() -> None:
    header("dqn on CartPole, 64×64, batch 32, an update every 4 steps", "Steps/s", "Ratio")
    steps, agent = 100_000, {"name": "dqn", "net_arch": [64, 64], "batch_size": 32}
    runs = [
        partial(
            rlplug.train,
            env="CartPole-v1",
            agent=agent | {"n_envs": n, "gradient_steps": n},
            steps=steps,
            eval_episodes=0,
        )
        for n in (1, 8)
    ]
    runs[1](steps=3000)
    one, eight = medians(*runs)
    row("1 copy", f"{steps / one:,.0f}", 1)
    row("8 copies", f"{steps / eight:,.0f}", f"{one / eight:.2f}")


def slow() -> None:
    def train(n: int, steps: int, **options: Any) -> tuple[Any, float]:
        agent, began = {"name": "dqn", "n_envs": n, **options}, time.perf_counter()
        run = rlplug.train(
            env={"name": Waiting, "max_episode_steps": 500}, agent=agent, steps=steps, eval_episodes=0
        )
        return run, steps / (time.perf_counter() - began)

    rlplug.train(env="CartPole-v1", agent={"name": "dqn", "n_envs": 16}, steps=3000)
    header("dqn on a simulator that waits 5 ms, whole call", "Steps/s", "Ratio")
    (_, one), (_, sixteen) = train(1, 1500), train(16, 100_000)
    row("1 copy, 1,500 steps", f"{one:,.0f}", 1)
    row("16 copies, 100,000 steps", f"{sixteen:,.0f}", f"{sixteen / one:.1f}")
    runs = [train(16, 1600, subprocesses=apart)[0] for apart in (False, True)]
    q_values = [run.agent.q_values([0.1] * 4).tolist() for run in runs]
    print(f"\nThe same Q-values with and without subprocesses: {q_values[0] == q_values[1]}")


if __name__ == "__main__":
    chosen([batch, slow])
