"""Short high-resolution episodes, cut from clips or staged on photos."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from engram_host.images import to_bytes
from engram_host.io.folders import files_under
from engram_host.io.media import IMAGE_SUFFIXES, VIDEO_SUFFIXES, open_video, read_image
from engram_host.observations import Array, Size
from engram_host.training.sprites import Sprite, patch_of
from lava_esr.errors import InputError

HELD_OUT = 0.2  # the last fifth of every clip is never trained on
RUN = 72  # consecutive frames kept together
CLIPS_BYTES = 3 << 30  # shared out among the clips, each of which gives at least one run
MAX_BYTES = 6 << 30


@dataclass(frozen=True)
class Footage:
    """`clips` holds, for each clip, runs of consecutive frames. `left_out` counts files past `MAX_BYTES`."""

    clips: list[list[list[Array]]]
    photos: list[Array]
    left_out: int = 0

    @classmethod
    def load(cls, sources: list[Path]) -> "Footage":
        """Read the clips and photos in `sources`, or a random choice of them if they exceed `MAX_BYTES`."""
        files = sorted(file for source in sources for file in _media_in(source))
        videos = {file for file in files if file.suffix.lower() in VIDEO_SUFFIXES}
        runs, stills, total_bytes = {}, {}, 0
        for number in np.random.default_rng(0).permutation(len(files)):
            if total_bytes > MAX_BYTES:
                break
            if files[number] in videos:
                runs[number] = _runs(files[number], CLIPS_BYTES // len(videos))
                total_bytes += sum(image.nbytes for run in runs[number] for image in run)
            else:
                stills[number] = read_image(files[number])
                total_bytes += stills[number].nbytes
        clips = [runs[number] for number in sorted(runs) if runs[number]]
        photos = [stills[number] for number in sorted(stills)] or [run[0] for clip in clips for run in clip]
        if not photos:
            raise InputError("the clips are too short to train on; give longer ones, or photos")
        return cls(clips, photos, len(files) - len(runs) - len(stills))

    def episode(self, size: Size, frames: int, random: np.random.Generator) -> list[Array]:
        """Frames of `size`, randomly flipped and recoloured."""
        is_real = bool(self.clips) and random.random() < 0.65
        images = list((self._cut if is_real else self._pan)(size, frames, random))
        count = random.choice([0, 0, 0, 3]) if is_real else random.integers(3, 9)
        sprites = [Sprite(self.photos, size, len(images), random) for _ in range(count)]
        colours = np.eye(3)[random.permutation(3)] * random.uniform(0.8, 1.25)
        colours = np.c_[colours, np.full(3, random.uniform(-20, 10))]
        flip = random.integers(-1, 3)
        grain = random.choice([0, 0, 0.7, 1.5]) * (not is_real)
        for time, image in enumerate(images):
            if sprites:
                canvas = image.astype(np.float32)
                for sprite in sprites:
                    sprite.draw(canvas, time)
                if grain:
                    canvas += grain * random.standard_normal((*canvas.shape[:2], 1), np.float32)
                image = to_bytes(canvas)
            image = cv2.transform(image, colours)
            images[time] = image if flip == 2 else cv2.flip(image, int(flip))
        return images

    def _cut(self, size: Size, frames: int, random: np.random.Generator) -> Iterator[Array]:
        """A piece of a clip, reduced and sped up at random, chosen for its motion."""
        clip = self.clips[random.integers(len(self.clips))]
        options = []
        for _ in range(3):
            run = clip[random.integers(len(clip))]
            stride = random.choice([1, 1, 1, 2, 3]) if len(run) >= 2 * frames else 1
            start = random.integers(max(len(run) - stride * frames, 0) + 1)
            run = run[start::stride][:frames]
            limit = min(run[0].shape[1] / size[0], run[0].shape[0] / size[1])
            zoom = min(limit, random.choice([1, random.uniform(1.3, 3.2)], p=[0.3, 0.7]))
            width, height = int(size[0] * zoom), int(size[1] * zoom)
            x, y = random.integers(run[0].shape[1] - width + 1), random.integers(run[0].shape[0] - height + 1)
            pieces = [image[y : y + height, x : x + width] for image in run]
            options.append((cv2.absdiff(pieces[0][::8, ::8], pieces[len(run) // 3][::8, ::8]).mean(), pieces))
        for piece in max(options, key=lambda option: option[0])[1][:: random.choice([1, -1])]:
            yield cv2.resize(piece, size, interpolation=cv2.INTER_AREA)

    def _pan(self, size: Size, frames: int, random: np.random.Generator) -> Iterator[Array]:
        """A photo seen by a still or drifting camera, sometimes faded to a plain floor."""
        room = size[0] + 128, size[1] + 128
        photo = patch_of(self.photos[random.integers(len(self.photos))], room, random)
        if random.random() < 0.4:
            photo = cv2.convertScaleAbs(photo, alpha=random.uniform(0.1, 0.4), beta=random.uniform(40, 170))
        drift = random.normal(0, (1, 1, 0.05, 0.001)) * random.choice([0, 0, 0, 0.15, 1.2])
        for time in range(frames):
            dx, dy, degrees, growth = drift * (time - frames / 2)
            matrix: Array = cv2.getRotationMatrix2D((room[0] / 2, room[1] / 2), degrees, 1 + growth)
            matrix[:, 2] += dx - 64, dy - 64
            yield cv2.warpAffine(photo, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def _media_in(source: Path) -> list[Path]:
    if not source.exists():
        raise InputError(f"{source} does not exist; give clips, photos or folders of them")
    files = files_under(source) if source.is_dir() else [source]
    found = [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES + IMAGE_SUFFIXES]
    if not found:
        raise InputError(f"{source} holds no clip or photo; give files such as .mp4, .png and .jpg")
    return found


def _runs(path: Path, budget_bytes: int) -> list[list[Array]]:
    """Evenly spaced runs from the part that is not held out, as many as fit the budget."""
    video = open_video(path)
    count = video.count or sum(1 for _ in video)
    last = count - int(count * HELD_OUT)
    affordable = max(budget_bytes // (3 * video.size[0] * video.size[1] * RUN), 1)
    starts = np.linspace(0, max(last - RUN, 0), min(affordable, -(-last // RUN))).astype(int)
    runs: list[list[Array]] = [[] for _ in starts]
    for number, (_, image) in zip(range(last), video, strict=False):
        for start, run in zip(starts, runs, strict=True):
            if start <= number < start + RUN:
                run.append(image)
    return [run for run in runs if len(run) > 1]
