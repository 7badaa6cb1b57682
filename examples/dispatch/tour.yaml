# In this folder:
#   rlplug compare tour.yaml --plugin dispatch.py
env: {name: Tour-v0, cities: 20}
test_env: {cities: 50}
agents: [ppo, nearest]
steps: 300000
eval_episodes: 200
