# Needs: pip install minigrid
env: minigrid:MiniGrid-Empty-5x5-v0
wrappers: [{name: FilterObservation, filter_keys: [image, direction]}]  # drops the mission, which is text
agent: dqn
steps: 2e4
