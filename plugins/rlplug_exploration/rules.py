"""Each strategy's rule, as a kernel that serves Python loops and compiled loops alike.

`q`, `mask` and `counts` are (actions,), `options` and `memory` are as long as the strategy declares, and `rng` is (1,).
"""

import math

from numpy import ndarray

from rlplug.kernels import best_legal, lean, random_legal, uniform


@lean
def greedy(
    q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray
) -> int:
    return best_legal(q, mask, rng)


@lean
def epsilon_greedy(
    q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray
) -> int:
    return random_legal(mask, rng) if uniform(rng) < options[0] else best_legal(q, mask, rng)


@lean
def ez_greedy(
    q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray
) -> int:
    epsilon, exponent, longest = options[0], options[1], options[2]
    held, steps_left = int(memory[0]), memory[1]
    if steps_left > 0 and mask[held]:
        memory[1] = steps_left - 1
        return held
    memory[1] = 0
    if uniform(rng) >= epsilon:
        return best_legal(q, mask, rng)
    held = random_legal(mask, rng)
    # The floor of a Pareto draw: the hold lasts n steps or more with probability n ** (1 - exponent).
    duration = math.floor(min((1 - uniform(rng)) ** (1 / (1 - exponent)), longest))
    memory[0], memory[1] = held, duration - 1
    return held


@lean
def softmax(
    q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray
) -> int:
    temperature, best = options[0], best_legal(q, mask, rng)
    if temperature == 0:
        return best
    top, total = q[best], 0.0
    for action in range(len(q)):
        if mask[action]:
            total += math.exp((q[action] - top) / temperature)
        q[action] = total
    draw = uniform(rng) * total
    for action in range(len(q)):
        if q[action] > draw:
            return action
    return best


@lean
def ucb(q: ndarray, mask: ndarray, counts: ndarray, options: ndarray, memory: ndarray, rng: ndarray) -> int:
    k, logarithmic = options[0], options[1]
    visits = 0.0
    for action in range(len(q)):
        visits += counts[action]
    if logarithmic:
        visits = math.log(max(visits, 1.0))
    for action in range(len(q)):
        q[action] = q[action] + k * math.sqrt(visits / counts[action]) if counts[action] else math.inf
    return best_legal(q, mask, rng)
