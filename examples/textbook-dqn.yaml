# DQN as the textbook has it: squared error, hard copies, one minibatch after each experience, nothing else.
env: CartPole-v1
steps: 5e4
exploration: {name: epsilon-greedy, epsilon: {start: 1.0, end: 0.05, fraction: 0.2}}
agent:
  name: dqn
  learning_rate: 2.5e-4
  batch_size: 32
  train_freq: 1
  target_update_interval: 250
  tau: 1
  loss: squared
  n_steps: 1
  double: false
  dueling: false
  layer_norm: false
  max_grad_norm: null
  normalize: false
  scale_rewards: false
  act_with_target: false
