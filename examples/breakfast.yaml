# This runs under any agent: rlplug train examples/breakfast.yaml --agent sb3-ppo
env: {name: breakfast, walk_minutes: 10}
gamma: 0.99
steps: 5e4
seed: 0
agent: tabular-q
