# Needs the tune extra: rlplug tune examples/tune.yaml
env: FrozenLake8x8-v1
agent: tabular-q
exploration: softmax
steps: 2e5
tune:
  trials: 24
  ranges:
    agent.exponent: {low: 0.3, high: 0.9}
    exploration.temperature: {low: 0.001, high: 1.0, log: true}
