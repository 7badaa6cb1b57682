from gymnasium import spaces

from rlplug import ModelEnv

HEIGHT, WIDTH = 7, 10
START, GOAL = 30, 37
WIND = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)  # how many cells upwards, in each column
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


class WindyGridworld(ModelEnv):
    action_names = ("up", "right", "down", "left")
    grid = ("." * WIDTH,) * 3 + ("S......G..",) + ("." * WIDTH,) * 3

    def __init__(self, gusty: bool = False) -> None:
        self.gusts = (-1, 0, 1) if gusty else (0,)
        self.observation_space = spaces.Discrete(HEIGHT * WIDTH)
        self.action_space = spaces.Discrete(len(MOVES))

    def starts(self) -> list[tuple[float, int]]:
        return [(1.0, START)]

    def outcomes(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        (row, column), (down, right) = divmod(state, WIDTH), MOVES[action]
        winds = [WIND[column] + gust for gust in self.gusts] if WIND[column] else [0]
        cells = [
            min(max(row + down - wind, 0), HEIGHT - 1) * WIDTH + min(max(column + right, 0), WIDTH - 1)
            for wind in winds
        ]
        return [(1 / len(cells), cell, -1.0, cell == GOAL) for cell in cells]
