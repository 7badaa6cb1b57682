import numpy as np
from pydantic import Field

from rlplug import Count, QAgent, Schedule, Task, Transition, nn
from rlplug.kernels import njit


class C51(nn.DeepAgent, QAgent):
    class Config(nn.DeepAgent.Config):
        atoms: Count = Field(51, ge=2, description="How many returns a distribution is over.")
        learning_rate: Schedule = Field({"start": 2e-3, "end": 0}, description="Adam's step size.")
        batch_size: Count = Field(64, ge=1, description="Transitions in the update of every fourth step.")
        buffer_size: Count = Field(1_000_000, ge=1, description="How many steps the replay holds.")

    default_exploration = "ez-greedy"
    saved = ("network", "target", "optimiser", "replay", "rewards", "steps")

    def __init__(self, task: Task, config: Config) -> None:
        super().__init__(task, config)
        horizon = 1 / max(1 - config.gamma, 1e-3)  # what a typical reward at every step adds up to
        self.atoms = np.linspace(-horizon, horizon, config.atoms, dtype=np.float32)
        self.network = nn.Network(
            task, task.n_actions * config.atoms, self.rng, config, per_action=config.atoms
        )
        self.target, self.optimiser = nn.Target(self.network), nn.Optimiser([self.network], 10)
        self.replay = nn.Replay(
            task,
            config.buffer_size,
            self.rng,
            gamma=config.gamma,
            n_steps=3,
            normalizer=self.network.normalizer,
        )
        self.rewards, self.steps = nn.RewardScale(), 0

    def chances(self, outputs: np.ndarray) -> np.ndarray:
        """The softmax of a network's outputs, as (rows, actions, atoms)."""
        logits = outputs.reshape(len(outputs), -1, len(self.atoms))
        weights = np.exp(logits - logits.max(axis=2, keepdims=True))
        return weights / weights.sum(axis=2, keepdims=True)

    def q_values(self, obs: object) -> np.ndarray:
        return self.chances(self.target.one(obs))[0] @ self.atoms * self.rewards.unit

    def exploring_q_batch(self, observations: list[object]) -> np.ndarray:
        return (self.chances(self.target(observations)) @ self.atoms).astype(float) * self.rewards.unit

    def observe(self, transition: Transition) -> None:
        self.replay.add(transition)
        self.rewards.add(transition.reward)
        self.steps += 1
        if self.steps % 4 == 0 and self.steps > self.config.batch_size:
            self.rewards.refresh()
            self.update(self.replay.sample(self.config.batch_size, self.rewards.unit, reuse=True))

    def update(self, batch: nn.Batch) -> None:
        rows, later = np.arange(len(batch)), self.chances(self.target(batch.next_obs))
        q = later @ self.atoms
        best = (q if batch.next_mask is None else np.where(batch.next_mask, q, -np.inf)).argmax(axis=1)
        wanted = project(later[rows, best], self.atoms, batch.reward, batch.discount)

        logits = self.network.forward(batch.obs).reshape(later.shape)
        gradient = np.zeros_like(logits)  # of the mean cross-entropy, which only the action taken has
        gradient[rows, batch.action] = (self.chances(logits[rows, batch.action])[:, 0] - wanted) / len(batch)
        self.network.backward(gradient.reshape(len(batch), -1))
        self.optimiser.step(self.config.learning_rate(self.steps))
        self.target.follow(0.05)


@njit(cache=True, boundscheck=True)
def project(chances: np.ndarray, atoms: np.ndarray, reward: np.ndarray, discount: np.ndarray) -> np.ndarray:
    """Share the `chances` (rows, atoms) of each `reward + discount * atom` between its two nearest atoms."""
    shared, last = np.zeros_like(chances), len(atoms) - 1
    per_unit = last / (atoms[last] - atoms[0])
    for row in range(len(chances)):
        for atom in range(len(atoms)):
            place = min(max((reward[row] + discount[row] * atoms[atom] - atoms[0]) * per_unit, 0.0), last)
            below = min(int(place), last - 1)
            shared[row, below] += chances[row, atom] * (below + 1 - place)
            shared[row, below + 1] += chances[row, atom] * (place - below)
    return shared
