"""Writes frames to a GIF or an MP4, as the file's suffix asks."""

import io
import tempfile
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageOps

from rlplug.errors import RlplugError
from rlplug.runs.files import write_atomically


class Video:
    """This collects frames and then writes them. A format that cannot be written is refused at once."""

    def __init__(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix not in ("", ".gif", ".mp4"):
            raise RlplugError(f"Cannot save an episode as {path.suffix}. Use .gif or .mp4.")
        self._path, self._is_mp4 = path, suffix == ".mp4"
        if self._is_mp4 and not find_spec("imageio_ffmpeg"):
            raise RlplugError("An MP4 needs another package: pip install imageio-ffmpeg")
        self._frames: list[Image.Image] = []

    def add(self, frame: Image.Image) -> None:
        self._frames.append(frame if self._is_mp4 else frame.quantize(128))

    def save(self, seconds_per_frame: float) -> None:
        encode = _mp4 if self._is_mp4 else _gif
        write_atomically(self._path, encode(self._frames, seconds_per_frame))


def _gif(frames: list[Image.Image], seconds_per_frame: float) -> bytes:
    durations = [max(20, round(1000 * seconds_per_frame))] * (len(frames) - 1) + [2000]
    content = io.BytesIO()
    frames[0].save(content, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return content.getvalue()


def _mp4(frames: list[Image.Image], seconds_per_frame: float) -> bytes:
    import imageio_ffmpeg

    width, height = frames[0].size
    size = width + width % 2, height + height % 2  # H.264 takes even sizes only
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "episode.mp4")
        writer = imageio_ffmpeg.write_frames(
            str(file), size, fps=1 / seconds_per_frame, quality=7, macro_block_size=2
        )
        writer.send(None)
        for frame in frames:
            writer.send(ImageOps.pad(frame, size, color="white", centering=(0, 0)).tobytes())
        writer.close()
        return file.read_bytes()
