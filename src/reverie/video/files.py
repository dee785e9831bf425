"""Writes pictures as an MP4 or a GIF."""

import itertools
import subprocess
from collections.abc import Iterator
from pathlib import Path

import imageio_ffmpeg
from PIL import Image

from reverie.destinations import drafted

SHORTEST_GIF_FRAME = 20  # milliseconds; browsers slow anything shorter down


def write_video(path: Path, pictures: Iterator[Image.Image], per_second: float) -> None:
    """`path` ends up whole, or absent."""
    first = next(pictures)
    rest = (picture if picture.size == first.size else picture.resize(first.size) for picture in pictures)
    with drafted(path) as draft:
        (_write_gif if draft.suffix == ".gif" else _write_mp4)(draft, first, rest, per_second)


def _write_gif(path: Path, first: Image.Image, rest: Iterator[Image.Image], per_second: float) -> None:
    indexed = (picture.quantize(method=Image.Quantize.FASTOCTREE) for picture in itertools.chain([first], rest))
    duration = max(SHORTEST_GIF_FRAME, round(1000 / per_second, -1))
    next(indexed).save(path, save_all=True, append_images=indexed, duration=duration, loop=0)


def _write_mp4(path: Path, first: Image.Image, rest: Iterator[Image.Image], per_second: float) -> None:
    # Not the package's own writer, which forks beside JAX's threads and ignores a failure.
    source = f"-f rawvideo -pix_fmt rgb24 -s {first.width}x{first.height} -r {float(per_second)} -i -"
    encoding = "-vcodec libx264 -pix_fmt yuv420p -crf 18 -movflags +faststart"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-loglevel", "error", *source.split(), *encoding.split(), str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin is not None
        for picture in itertools.chain([first], rest):
            ffmpeg.stdin.write(picture.tobytes())
    if ffmpeg.returncode:
        raise OSError(f"ffmpeg ended with status {ffmpeg.returncode}")
