"""This module draws the kitchen as a picture: the counter above, and the owner's way from bed to table below."""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlplug_breakfast.kitchen import ASLEEP, NO_FLY, Dish, Kitchen, State

WIDTH, HEIGHT = 560, 360
_OVERSAMPLING = 2

INK, WALL, FLOOR, WOOD, STEEL = "#33302e", "#fbf3e4", "#e4ecf2", "#b9844f", "#9aa7b2"
WHITE, SKIN, BLUE, RED, AMBER, GREEN = "#ffffff", "#f0c19b", "#4a7fb5", "#d1493f", "#e9a13b", "#7f9b4a"
_COUNTER = 140  # the height at which things stand on it


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size * _OVERSAMPLING)


class _Pen:
    """A pen draws in the picture's own coordinates, on a larger image that is then scaled down to smooth it."""

    def __init__(self) -> None:
        self.image = Image.new("RGB", (WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING), WALL)
        self._draw = ImageDraw.Draw(self.image)

    def box(self, x: float, y: float, width: float, height: float, fill: str, radius: int = 3) -> None:
        corners = _scaled(x, y, x + width, y + height)
        self._draw.rounded_rectangle(corners, radius * _OVERSAMPLING, fill)

    def oval(
        self, x: float, y: float, rx: float, ry: float, fill: str | None, rim: str | None = None
    ) -> None:
        self._draw.ellipse(_scaled(x - rx, y - ry, x + rx, y + ry), fill, rim, 2 * _OVERSAMPLING)

    def line(self, *points: float, fill: str = INK, width: int = 2) -> None:
        self._draw.line(_scaled(*points), fill, width * _OVERSAMPLING, joint="curve")

    def text(self, x: float, y: float, words: str, size: int = 13, fill: str = INK) -> None:
        self._draw.text((x * _OVERSAMPLING, y * _OVERSAMPLING), words, fill, _font(size), anchor="mm")


def _scaled(*numbers: float) -> list[float]:
    return [number * _OVERSAMPLING for number in numbers]


def draw_picture(kitchen: Kitchen, state: State) -> np.ndarray:
    pen, words = _Pen(), kitchen.describe(state)
    pen.box(0, 215, WIDTH, HEIGHT - 215, FLOOR, 0)
    pen.box(115, _COUNTER, WIDTH - 130, 9, WOOD)
    _robot(pen)
    spacing = (WIDTH - 130) / len(kitchen.dishes)
    for place, (dish, stage) in enumerate(zip(kitchen.dishes, state[1:])):
        _dish(pen, 115 + spacing * (place + 0.5), dish, stage)
    _owner(pen, kitchen, state, words["owner"])
    if (fly := kitchen.fly(state)) != NO_FLY:
        _fly(pen, *[(520, 28), (400, 52), (258, _COUNTER - 6)][fly - 1])
    if kitchen.is_served(state):
        pen.text(WIDTH / 2, 22, "Breakfast is served", 18, RED)
    elif kitchen.has_clock:
        pen.text(WIDTH / 2, 22, f"minute {state[-1]}, leaving at {kitchen.options.leaves_at}", 16)
    return np.array(pen.image.reduce(_OVERSAMPLING))


def _robot(pen: _Pen) -> None:
    pen.line(55, 62, 55, 78)
    pen.oval(55, 60, 4, 4, RED)
    pen.box(33, 76, 44, 34, STEEL, 8)
    for x in (46, 64):
        pen.oval(x, 91, 5, 5, WHITE)
        pen.oval(x + 1, 91, 2, 2, INK)
    pen.line(48, 102, 62, 102)
    pen.line(78, 132, 98, 140, 110, 124, fill=STEEL, width=6)
    pen.box(28, 114, 54, 70, STEEL, 8)
    pen.box(40, 128, 30, 42, WHITE)
    for x in (41, 69):
        pen.oval(x, 196, 11, 11, INK)


def _dish(pen: _Pen, x: float, dish: Dish, stage: int) -> None:
    heat, ruined = dish.heat(stage), stage == dish.ruined
    cooked = 1.0 if ruined else min(stage / dish.minutes, 1.0)
    {"coffee": _coffee, "toast": _toast, "eggs": _eggs}[dish.name](pen, x, cooked, ruined)
    for wisp in range(int(np.ceil(3 * (heat or 0)))):
        left = x + (0, -13, 13)[wisp]
        pen.line(left, 80, left + 4, 72, left - 3, 62, left + 3, 52, fill=STEEL)
    share, colour = (cooked, INK if ruined else AMBER) if heat is None else (heat, RED)
    pen.box(x - 48, 158, 96, 9, "#ddd5c6")
    if share:
        pen.box(x - 48, 158, max(96 * share, 7), 9, colour)
    pen.text(x, 180, dish.name, 14)
    pen.text(x, 198, dish.describe(stage), 13, RED if ruined else INK)


def _coffee(pen: _Pen, x: float, cooked: float, ruined: bool) -> None:
    pen.oval(x + 23, 112, 11, 14, None, INK)
    pen.box(x - 22, 86, 44, 54, INK, 7)
    pen.box(x - 20, 88, 40, 50, WHITE, 6)
    if cooked:
        pen.box(x - 18, 136 - 42 * cooked, 36, 42 * cooked, "#6b4226", 1)


def _toast(pen: _Pen, x: float, cooked: float, ruined: bool) -> None:
    if cooked:
        done = cooked == 1
        pen.box(x - 20, 83 if done else 100, 40, 30, INK if ruined else "#c98a3c" if done else "#f1dfb5", 8)
    pen.box(x - 32, 106, 64, 34, STEEL, 8)
    pen.box(x + 30, 128 if 0 < cooked < 1 else 112, 9, 5, INK, 1)
    pen.oval(x, 125, 4, 4, AMBER if 0 < cooked < 1 else WHITE)


def _eggs(pen: _Pen, x: float, cooked: float, ruined: bool) -> None:
    pen.line(x + 30, 118, x + 58, 108, width=6)
    pen.oval(x, 120, 38, 19, INK)
    for egg in (x - 14, x + 14) if cooked else ():
        pen.oval(egg, 119, 14, 10, "#c9d3a5" if ruined else WHITE if cooked == 1 else "#c9c7c0")
        pen.oval(egg, 118, 5, 4, GREEN if ruined else "#f7c331")


def _owner(pen: _Pen, kitchen: Kitchen, state: State, words: str) -> None:
    stage, first, last, ground = state[0], 150, 440, 322
    pen.box(18, 268, 8, 54, WOOD)
    pen.box(22, 296, 96, 14, WOOD)
    pen.box(110, 296, 8, 26, WOOD)
    pen.box(27, 286, 26, 11, WHITE, 5)
    pen.box(466, 282, 78, 8, WOOD)
    for leg in (474, 530):
        pen.box(leg, 288, 6, 34, WOOD)
    pen.oval(496, 279, 17, 3, RED if kitchen.is_served(state) else WHITE)
    places = np.linspace(last, first, kitchen.at_table)[::-1].tolist()
    for number, x in enumerate(places, 1):
        pen.oval(x, ground + 4, 3, 3, BLUE if number <= stage else "#b9c4cd")
    pen.text(WIDTH / 2, 344, f"owner {words}", 14)
    if stage == ASLEEP:
        pen.oval(42, 280, 11, 11, SKIN)
        pen.box(52, 278, 62, 19, BLUE, 8)
        pen.text(68, 256, "z z z", 15, BLUE)
        return
    x = places[stage - 1]
    stride = 4 if stage == kitchen.at_table else 10
    pen.line(x - stride, ground - 2, x, 292, x + stride, ground - 2, width=5)
    pen.box(x - 10, 260, 20, 38, BLUE, 7)
    pen.oval(x, 248, 11, 11, SKIN)
    pen.oval(x + 5, 246, 1.5, 1.5, INK)


def _fly(pen: _Pen, x: float, y: float) -> None:
    for side in (-5, 5):
        pen.oval(x + side, y - 7, 5, 6, WHITE, STEEL)
    pen.oval(x, y, 8, 5, INK)
    pen.oval(x - 7, y - 1, 3, 3, RED)
