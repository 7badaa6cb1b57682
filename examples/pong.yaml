# Needs the atari extra: rlplug train examples/pong.yaml
env: {name: "ale_py:ALE/Pong-v5", frameskip: 1, repeat_action_probability: 0}
wrappers:
  - AtariPreprocessing
  - {name: FrameStackObservation, stack_size: 4}
steps: 1e6
eval_episodes: 5
agent: {name: dqn, buffer_size: 2e5, learning_starts: 1e4}
exploration: {name: epsilon-greedy, epsilon: {start: 1.0, end: 0.01, steps: 1e5}}
