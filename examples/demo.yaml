# Four agents from three plugins, and the baseline, with the same budget: rlplug compare examples/demo.yaml
env: breakfast
steps: 40_960  # a whole number of PPO's rollouts
seeds: 5
agents:
  - tabular-q
  - dqn
  - {name: sb3-dqn, learning_rate: 1e-3, target_update_interval: 500, exploration_fraction: 0.3}
  - sb3-ppo
  - random
