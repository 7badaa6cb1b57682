# The lowest bill with at most two violations a day. In this folder:
#   rlplug compare compare.yaml --plugin coldroom.py --out runs/coldroom
#   rlplug export runs/coldroom controller.onnx --plugin coldroom.py
env: ColdRoom-v0          # a new plant is drawn for each day
agents: [ppo, dqn, thermostat]
steps: 1e5
constraints: {violations: 2}
info: {bill: sum, temperature: max}
test_envs:
  nominal: {ambient: 20, efficiency: 0.95, door_openings: 0.5}
  hot: {ambient: 32, efficiency: 0.95, door_openings: 0.5}
  worn: {ambient: 24, efficiency: 0.75, door_openings: 1.2}
