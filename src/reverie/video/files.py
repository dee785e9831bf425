"""Writes pictures as an MP4 or a GIF."""

import contextlib
import itertools
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import imageio_ffmpeg
from PIL import Image

from reverie.destinations import drafted
from reverie.errors import RunError

SHORTEST_GIF_FRAME = 20  # milliseconds; browsers slow anything shorter down
FFMPEG_ADVICE = "Write a .gif, which needs no ffmpeg, or set IMAGEIO_FFMPEG_EXE to an ffmpeg that has libx264."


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
    arguments = ["-loglevel", "error", *source.split(), *encoding.split(), str(path)]
    with tempfile.TemporaryFile() as log:  # a pipe could fill up, and stall ffmpeg
        try:
            ffmpeg = subprocess.Popen([imageio_ffmpeg.get_ffmpeg_exe(), *arguments], stdin=subprocess.PIPE, stderr=log)
        except (OSError, RuntimeError) as error:
            raise RunError(f"Could not start ffmpeg ({error}). {FFMPEG_ADVICE}") from error
        assert ffmpeg.stdin is not None
        is_whole = True
        try:
            for picture in itertools.chain([first], rest):
                try:
                    ffmpeg.stdin.write(picture.tobytes())
                except BrokenPipeError:
                    is_whole = False
                    break
        finally:
            with contextlib.suppress(BrokenPipeError):
                ffmpeg.stdin.close()
            ffmpeg.wait()
        if ffmpeg.returncode or not (is_whole and path.exists()):
            log.seek(0)
            said = " ".join(log.read().decode(errors="replace").split())[-400:] or "no message"
            advice = "Free some space." if "No space left" in said else FFMPEG_ADVICE
            raise RunError(f"ffmpeg ended with status {ffmpeg.returncode} and no video ({said}). {advice}")
