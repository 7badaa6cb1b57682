# In this folder:
#   rlplug compare tardiness.yaml --plugin dispatch.py
env: {name: Tardiness-v0, jobs: 20}
test_env: {jobs: 40}
agents: [ppo, dqn, atc]
steps: 300000
eval_episodes: 200
