"""Draws a panel of Q-values beside an environment's picture, and shows such frames in a window."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlplug.errors import RlplugError
from rlplug.views.text import shown

_PANEL, _LINE, _MARGIN = 210, 26, 12
MAX_ACTIONS = 18


def with_panel(
    picture: np.ndarray, title: list[str], q: dict[str, float | None], chosen: str | None, lines: int
) -> Image.Image:
    """Add the panel to a picture. `q` is None for an illegal action, and `lines` fixes the panel's height."""
    scene = Image.fromarray(picture)
    frame = Image.new(
        "RGB", (scene.width + _PANEL, max(scene.height, (lines + 3) * _LINE + _MARGIN)), "white"
    )
    frame.paste(scene)
    draw, font, left = ImageDraw.Draw(frame), ImageFont.load_default(15), scene.width + _MARGIN
    for line, text in enumerate(title):
        draw.text((left, _MARGIN + line * 20), text, "#222222", font)
    values = [value for value in q.values() if value is not None]
    for line, (name, value) in enumerate(q.items()):
        top, width = 3 * _LINE + line * _LINE, _PANEL - 2 * _MARGIN
        if value is not None:
            share = (value - min(values)) / (max(values) - min(values)) if max(values) > min(values) else 1
            colour = "#f5c26b" if name == chosen else "#dbe5ee"
            draw.rectangle((left, top, left + 6 + share * (width - 6), top + _LINE - 4), colour)
        ink = "#999999" if value is None else "#222222"
        draw.text((left + 4, top + 11), name, ink, font, anchor="lm")
        draw.text(
            (left + width - 4, top + 11), "illegal" if value is None else shown(value), ink, font, anchor="rm"
        )
    return frame


class Window:
    """This shows frames in a pygame window."""

    def __init__(self) -> None:
        try:
            import pygame
        except ImportError:
            raise RlplugError("A window needs pygame: pip install pygame-ce") from None
        self._pygame: Any = pygame
        self._screen: Any = None

    def show(self, frame: Image.Image) -> bool:
        """Show the frame, and return False once the user has closed the window."""
        pygame = self._pygame
        if self._screen is None:
            pygame.display.init()
            pygame.display.set_caption("rlplug")
            self._screen = pygame.display.set_mode(frame.size)
        self._screen.blit(pygame.image.frombytes(frame.tobytes(), frame.size, "RGB"), (0, 0))
        pygame.display.flip()
        return not any(event.type == pygame.QUIT for event in pygame.event.get())

    def close(self) -> None:
        self._pygame.display.quit()
