# Four agents from four plugins, and random play: rlplug compare examples/demo.yaml
env: breakfast
steps: 8_192  # a whole number of SB3's rollouts
seeds: 5
agents:
  - name: tabular-q
    steps: 5e6  # a table learns each state apart, but its steps cost next to nothing
  - name: dqn
    steps: 30_000  # enough to come near the optimum
  - ppo
  - sb3-ppo
  - random
