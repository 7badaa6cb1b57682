# Every strategy on Breakfast: rlplug compare examples/strategies.yaml
env: breakfast
agent: tabular-q
explorations: [greedy, epsilon-greedy, ez-greedy, softmax, optimistic, ucb]
steps: 2e7
seeds: 10
