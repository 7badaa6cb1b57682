# In this folder:
#   python make_prices.py
#   rlplug compare compare.yaml --plugin battery.py
env: {name: Battery-v0, prices: prices.csv, months: [1, 2, 3, 4, 5, 6, 7, 8, 9]}
eval_env: {months: [10], reset_options: {sweep: {day: 31}}}
test_env: {months: [11, 12], reset_options: {sweep: {day: 61}}}
agents: [dqn, timer]
