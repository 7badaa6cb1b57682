# Needs: pip install highway-env
env: highway_env:highway-fast-v0
gamma: 0.8
agent: dqn
steps: 5000
