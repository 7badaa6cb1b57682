# Four agents from three plugins, and the baseline, with the same budget: rlplug compare examples/demo.yaml
env: breakfast
steps: 40_960  # a whole number of PPO's rollouts
seeds: 5
agents:
  - tabular-q
  - dqn
  - name: sb3-dqn  # SB3's own defaults are meant for millions of steps
    learning_rate: {start: 2e-3, end: 0}
    n_steps: 3
    target_update_interval: 250
    exploration_fraction: 0.3
  - sb3-ppo
  - random
