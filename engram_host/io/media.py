"""Reading and writing video files and folders of frames."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from engram_host.config import DEFAULT_FPS
from engram_host.io.folders import atomic_folder, files_in, refuse_inputs_in
from engram_host.observations import Array, Size, size_of
from lava_esr.errors import InputError, OutputError, option
from lava_esr.events.video_file import frame_rate, timed_frames, upright, video_stream
from lava_esr.files import atomic_output, check_output

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v")
MICROSECOND = Fraction(1, 1_000_000)
WriteFrame = Callable[[int, Array], None]


@dataclass(frozen=True)
class Video:
    """Pairs of a time in microseconds and an RGB image of `size`.

    `count` and `duration_us` are what the file declares, and None where it does not say.
    """

    size: Size
    fps: float
    count: int | None
    duration_us: int | None
    frames: Callable[[], Iterator[tuple[int, Array]]]

    def __iter__(self) -> Iterator[tuple[int, Array]]:
        return self.frames()


def check_fps(fps: float, most: int = 1_000_000) -> None:
    if not 0.001 <= fps <= most:
        raise InputError(f"{option('fps')} is from 0.001 to {most:,} frames a second, not {fps}")


def read_image(path: Path) -> Array:
    """Any image as 8-bit RGB: grey is repeated, 16 bits lose the lower 8, and alpha is dropped."""
    image = None
    with suppress(cv2.error):  # raised for an empty or an absurdly large image
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    if image is None:
        raise InputError(f"{path} cannot be read as an image; give an intact PNG or JPEG file")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def write_image(path: Path, image: Array) -> None:
    path.write_bytes(cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tobytes())


def open_video(path: Path, fps: float = DEFAULT_FPS) -> Video:
    """A video file, a DAVIS camera's AEDAT 4 file, or a folder of images at `fps` frames a second.

    Times count from the first frame, except that a DAVIS keeps the clock that it shares with its events.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist; give a video file or a folder of frames")
    if path.is_dir():
        return _open_folder(path, fps)
    return _open_davis(path) if path.suffix.lower() == ".aedat4" else _open_file(path)


def _of_size(size: Size, image: Array, name: object) -> Array:
    if size_of(image) != size:
        found, first = ("{}x{}".format(*each) for each in (size_of(image), size))
        raise InputError(f"{name} is {found}, but the first frame is {first}; give frames of one size")
    return image


def _open_folder(folder: Path, fps: float) -> Video:
    check_fps(fps)
    files = files_in(folder, IMAGE_SUFFIXES)
    if not files:
        raise InputError(f"{folder} holds no images; give a video file or a folder of PNG frames")
    size = size_of(read_image(files[0]))

    def frames() -> Iterator[tuple[int, Array]]:
        for number, file in enumerate(files):
            yield round(number * 1e6 / fps), _of_size(size, read_image(file), file)

    return Video(size, fps, len(files), round(len(files) * 1e6 / fps), frames)


def _open_davis(path: Path) -> Video:
    from lava_esr.events.formats import read_frames

    def frames() -> Iterator[tuple[int, Array]]:
        for t_us, pixels in read_frames(path):
            yield t_us, pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)

    first = list(islice(frames(), 2))
    if not first:
        raise InputError(f"{path} holds no frames; use it as events alone, with no wide view")
    period_us = first[-1][0] - first[0][0]
    return Video(size_of(first[0][1]), 1e6 / period_us if period_us > 0 else DEFAULT_FPS, None, None, frames)


def _open_file(path: Path) -> Video:
    def images() -> Iterator[tuple[int, Array]]:
        with video_stream(path) as stream:
            for t_us, frame in timed_frames(stream):
                yield t_us, upright(frame, frame.to_ndarray(format="rgb24"))

    if (first := next(images(), None)) is None:
        raise InputError(f"{path} holds no frames; give an intact video file")
    size = size_of(first[1])

    def frames() -> Iterator[tuple[int, Array]]:
        for number, (t_us, image) in enumerate(images()):
            yield t_us, _of_size(size, image, f"frame {number} of {path}")

    with video_stream(path) as stream:
        duration_us = stream.container.duration  # type: ignore[attr-defined]
        return Video(size, frame_rate(stream), stream.frames or None, duration_us, frames)


def check_video_output(path: Path, inputs: list[Path], force: bool) -> None:
    """Refuse a video file or a folder of frames that would replace an input."""
    if str(path) == "-":
        raise OutputError("video cannot go to standard output; name a file or a folder")
    if path.suffix:
        check_output(path, *inputs, force=force)
    else:
        refuse_inputs_in(path, inputs)


@contextmanager
def write_video(
    path: Path, fps: float, *, force: bool = False, lossless: bool = False
) -> Iterator[WriteFrame]:
    """Yield `write(t_us, image)`. A path without a suffix is a folder of PNG frames. Times count from the
    first frame's, and nothing appears at `path` unless the block succeeds."""
    suffix = path.suffix.lower()
    if not suffix:
        with atomic_folder(path, force=force) as folder:
            numbers = count()
            yield lambda _, image: write_image(folder / f"{next(numbers):06d}.png", image)
        return
    if suffix not in (".mp4", ".mov", ".mkv"):
        raise OutputError(
            f"{path} names no video format; end it in .mp4, .mov or .mkv, or give a folder name without a dot"
        )
    if suffix == ".mkv" and fps > 1000:
        raise OutputError(
            f".mkv times are whole milliseconds, too coarse for {fps:g} frames a second; use .mp4"
        )
    with atomic_output(path, force=force) as temporary:
        try:
            with av.open(str(temporary.resolve()), "w") as container:
                encoder = _Encoder(container, fps, lossless)
                yield encoder.write
                encoder.finish()
        except av.FFmpegError as error:
            raise OutputError(
                f"{path} was not written ({error.strerror}); check the disk, or write a folder of frames"
            ) from error


class _Encoder:
    def __init__(self, container: Any, fps: float, lossless: bool) -> None:
        codec, options = ("libx264rgb", {"qp": "0"}) if lossless else ("libx264", {"crf": "14"})
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = container.add_stream(codec, rate, options=options | {"preset": "superfast", "bf": "0"})
        self._stream.pix_fmt = "rgb24" if lossless else "yuv420p"
        self._stream.time_base = self._stream.codec_context.time_base = MICROSECOND
        if not lossless:  # say that the conversion is BT.601: players assume BT.709 for large frames
            self._stream.codec_context.colorspace = 6
        self._container, self._period_us = container, round(1e6 / fps)
        self._start_us: int | None = None

    def write(self, t_us: int, image: Array) -> None:
        if self._start_us is None:
            self._start_us, (self._stream.height, self._stream.width) = t_us, image.shape[:2]
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
        frame.pts, frame.time_base = t_us - self._start_us, MICROSECOND
        self._mux(self._stream.encode(frame))

    def finish(self) -> None:
        if self._start_us is None:
            raise InputError("there are no frames to write; give a longer input")
        self._mux(self._stream.encode())

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self._period_us
            self._container.mux(packet)
