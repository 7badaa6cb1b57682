# What replay and the target network are for: rlplug compare examples/dqn-ablation.yaml
env: Acrobot-v1
steps: 3e4
seeds: 6
eval_episodes: 20
exploration: {name: epsilon-greedy, epsilon: {start: 1.0, end: 0.05, fraction: 0.2}}
agents:
  - name: dqn
    sweep: {replay: [true, false], target_network: [true, false]}
    learning_rate: 1e-3
    batch_size: 32
    train_freq: 1
    target_update_interval: 250
    tau: 1
    n_steps: 1
    double: false
    dueling: false
    layer_norm: false
    max_grad_norm: null
    normalize: false
    scale_rewards: false
    act_with_target: false
