"""The engram stage: observations in, frames out."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from threading import RLock

import cv2
import numpy as np

from engram_host.checks import as_glimpses, as_rgb, as_time, check_view
from engram_host.config import DEFAULT_PERIOD_US, Config
from engram_host.events.between import Endpoint, Interpolator
from engram_host.events.counts import ContrastFit, EventQueue, per_wide_pixel, to_log
from engram_host.events.intensity import EventIntegrator
from engram_host.gaze import GlimpsePlanner
from engram_host.images import downsample, to_luma, whole_blocks
from engram_host.instances.detectors import ObjectDetector, make_detector
from engram_host.instances.tracking import MIN_SIGHTINGS
from engram_host.memory.entries import BACKGROUND, EngramMemory
from engram_host.memory.file import read_entries, write_entries
from engram_host.memory.pathways import MemoryPathways
from engram_host.motion.registration import MismatchError, place
from engram_host.observations import Array, Box, Frame, Glimpse, Size, size_of
from engram_host.scene import SceneState
from engram_host.synthesis.cpu_fuser import for_inference
from engram_host.synthesis.fuser import synthesise
from engram_host.synthesis.layers import recall_chroma, to_rgb
from engram_host.synthesis.weights import VideoModel, choose_device
from lava_esr.errors import InputError, ModelError
from lava_esr.events.array import check_size
from lava_esr.files import PathLike

MAX_GLIMPSE_ERROR = 10.0**2  # the local mean squared error up to which a glimpse is shown as it is


class EngramStage:
    """Turns a stream of wide frames, glimpses and events into high-resolution frames.

    A frame depends on nothing later, and the same calls give the same frames. Calls from several threads take
    turns, so one thread may push events while another pushes frames.

    Args:
        config: The settings; `Config()` by default.
        model: Networks to use in place of `config.weights`.
        detector: A function to use in place of `config.detector`.

    Raises:
        ModelError: The weights cannot be read, are for another scale, or lack a network.
        BackendError: The device is not available.

    Example:
        >>> stage = EngramStage(Config(scale=4))
        >>> [frame] = stage.push(np.zeros((18, 32, 3), np.uint8))
        >>> frame.image.shape
        (72, 128, 3)
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        model: VideoModel | None = None,
        detector: ObjectDetector | None = None,
    ) -> None:
        self.config = config = config or Config()
        self._lock = RLock()
        # Freeing one large block makes glibc keep blocks up to that size, where it would otherwise map and
        # fault in fresh pages for every tensor of every frame.
        np.empty(31 << 20, np.uint8)
        device = choose_device(config.device)
        model = model or VideoModel.load(config.weights, config.scale)
        if model.scale != config.scale:
            raise ModelError(f"the model is for scale {model.scale}, but the config has {config.scale}")
        parts = ("synthesis", "between") if config.rate > 1 else ("synthesis",)
        self._networks = {part: for_inference(model[part].to(device)) for part in parts}
        self._detector = detector or make_detector(config.detector, device)
        self._pathways = MemoryPathways(config, model["association"])
        self._events = EventQueue()
        self._contrast = ContrastFit()
        self._scene: SceneState | None = None
        self._gaze: GlimpsePlanner | None = None
        self._intensity: EventIntegrator | None = None
        self._event_mask: Array | None = None
        self._last: Frame | None = None
        self._wanted: list[Box] | None = None

    @property
    def memory(self) -> EngramMemory:
        """The stored entries."""
        return self._pathways.memory

    @property
    def events_agree(self) -> bool:
        """Whether the recent events explain how the wide frames changed. If not, they are left unused."""
        return self._contrast.step is not None

    def wanted(self, size: Size | None = None) -> list[Box]:
        """Where the next wide frame's glimpses should be, as boxes in output pixels.

        Args:
            size: The wide view's (width, height). Before the first frame, there are no boxes without it.

        Raises:
            InputError: `size` is out of bounds.
        """
        with self._lock:
            scene = self._scene or (None if size is None else self._scene_for(check_size(size)))
            if scene and self._wanted is None:
                self._gaze = self._gaze or GlimpsePlanner(self.config, scene.view)
                self._wanted = self._gaze.request(scene, self._event_mask)
            return list(self._wanted or ())

    def push_events(self, events: object, size: Size) -> None:
        """Queue a packet of events. Give all those before a wide frame's time ahead of that frame.

        Args:
            events: A structured array with fields t, x, y and p, in any order of time. `t` is in microseconds
                on the wide camera's clock.
            size: The (width, height) of the sensor, which has the wide camera's field of view.

        Raises:
            InputError: An event lies off the sensor, or `size` differs from an earlier packet's.
        """
        with self._lock:
            self._events.push(events, size)

    def push(
        self, wide: Array | None, glimpses: Iterable[Glimpse] = (), t_us: int | None = None
    ) -> list[Frame]:
        """Take a wide frame, and make the high-resolution frames up to its time.

        Args:
            wide: `uint8`, (height, width) or (height, width, 3), with 8 to 2,560 pixels a side. With None,
                the view is reconstructed from events.
            glimpses: Close-ups taken at the same time. One that does not fit is named in `Frame.skipped`.
            t_us: The time in microseconds; by default 1/30 s after the last frame.

        Returns:
            `config.rate` frames, ending with this wide frame's. The first call gives only that one.

        Raises:
            InputError: An image has the wrong type or size, or the time does not rise. Nothing is taken.
        """
        with self._lock:
            wide = None if wide is None else as_rgb(wide, "a wide frame")
            return self._step(wide, as_glimpses(glimpses), self._times_until(t_us))

    def save_memory(self, path: PathLike, *, force: bool = False) -> None:
        """Write the entries and the current background to a safetensors file, for `load_memory`.

        Raises:
            OutputError: `path` exists and `force` is not set, or it cannot be written.
        """
        with self._lock:
            entries, frame = list(self.memory), self._scene.frame if self._scene else -1
            if self._scene and (snapshot := self._scene.background.snapshot()):
                entries.append(self._pathways.make_entry(BACKGROUND, *snapshot, frame))
            write_entries(path, entries, self.config.scale, frame + 1, force=force)

    def load_memory(self, path: PathLike) -> None:
        """Recall what an earlier run saw, from the file `path` of its `save_memory`.

        Raises:
            InputError: The file is damaged or for another scale, or the stage has begun. Nothing is loaded.
        """
        with self._lock:
            if self._scene is not None:
                raise InputError("a memory can be loaded only before the first frame")
            for identity, image, mask, age in read_entries(path, self.config.scale):
                self.memory.offer(self._pathways.make_entry(identity, image, mask, -age))

    def _step(self, wide: Array | None, glimpses: list[Glimpse], times: list[int]) -> list[Frame]:
        size = self._events.size if wide is None else size_of(wide)
        if size is None:
            raise InputError("with no wide frame the view comes from events; call push_events first")
        scene, last = self._scene_for(size), self._last
        counts = self._events.take(times) if self._events.size else None
        wide, placed, skipped = self._view(wide, glimpses, counts, times[-1] - times[0])
        if counts is not None and last:
            self._fit_events(counts.sum(0), scene.luma, to_luma(wide))
        # Synthesis overwrites the previous output, which the frames between still need.
        start = Endpoint(scene.wide, deepcopy(scene.previous)) if last and self.config.rate > 1 else None
        self._last = self._synthesise(scene, wide, placed, times[-1], skipped)
        self._wanted = None
        if start is None or last is None:
            return [self._last]
        interval = Interpolator(start, Endpoint(scene.wide, scene.previous), counts, self._contrast.step)
        return [*self._between(interval, last, self._last, times), self._last]

    def _times_until(self, t_us: int | None) -> list[int]:
        """The last wide frame's time, then those of the frames up to the new one's."""
        rate, last = self.config.rate, self._last
        if t_us is None:
            t_us = last.t_us + DEFAULT_PERIOD_US if last else 0
        t_us = as_time(t_us)
        if last is None:
            return [t_us] * (rate + 1)
        if t_us - last.t_us < rate:
            raise InputError(
                f"frame times must rise by {rate} µs or more, but {t_us} µs follows {last.t_us} µs"
            )
        return [last.t_us + (t_us - last.t_us) * number // rate for number in range(rate + 1)]

    def _scene_for(self, size: Size) -> SceneState:
        width, height = size
        if self._scene is None:
            check_view(size, self.config.scale)
            self._scene = SceneState((height, width), self._pathways, self._detector)
        view = self._scene.view
        if view.size != (width, height):
            raise InputError(
                f"a wide frame is {width}x{height}, after frames of {view.width}x{view.height}; "
                "give frames of one size"
            )
        return self._scene

    def _view(
        self, wide: Array | None, glimpses: list[Glimpse], counts: Array | None, span_us: int
    ) -> tuple[Array, list[tuple[Array, Box]], tuple[str, ...]]:
        """The wide frame, the glimpses that have a place on it, and messages about the others."""
        intensity, placed, skipped = None, [], []
        if wide is None:
            assert counts is not None and self._events.size is not None
            intensity = self._intensity = self._intensity or EventIntegrator(
                self._events.size, self.config.scale
            )
            intensity.integrate(counts.sum(0), span_us)
            wide = intensity.image()
        for glimpse in glimpses:
            try:
                placed.append(place(glimpse, wide, self.config.scale, check=intensity is None))
            except MismatchError as reason:
                skipped.append(f"{glimpse.name or 'a glimpse'} was skipped: {reason}")
        if intensity and placed:
            for image, box in placed:
                intensity.anchor(image, box)
            wide = intensity.image()
        return wide, placed, tuple(skipped)

    def _fit_events(self, counts: Array, luma_before: Array, luma: Array) -> None:
        """Fit the events to the change between two wide frames, and note where they fire if they agree."""
        counts = per_wide_pixel(counts, luma.shape)
        self._contrast.update(counts[..., 0], to_log(luma) - to_log(luma_before))
        firing = cv2.blur(np.minimum(counts[..., 1], 1), (3, 3)) > 0.3  # a lone noisy pixel does not count
        self._event_mask = firing if self.events_agree else None

    def _synthesise(
        self,
        scene: SceneState,
        wide: Array,
        placed: list[tuple[Array, Box]],
        t_us: int,
        skipped: tuple[str, ...],
    ) -> Frame:
        scale = self.config.scale
        inputs = scene.observe(wide, placed, self._event_mask)
        blocks, trust = synthesise(self._networks["synthesis"], inputs, scene.luma)
        image, luma = to_rgb(blocks, recall_chroma(scene.wide, scene.memory_layers), scale)
        for pixels, box in placed:  # a glimpse is the truth, wherever the wide frame agrees
            pixels, inner = whole_blocks(pixels, box, scale)
            seen, where = to_luma(pixels), inner.scaled(scale).slices
            agrees = (
                cv2.blur((downsample(seen, scale) - scene.luma[inner.slices]) ** 2, (3, 3))
                < MAX_GLIMPSE_ERROR
            )
            mask = agrees.view(np.uint8).repeat(scale, 0).repeat(scale, 1)
            cv2.copyTo(pixels, mask, image[where])
            cv2.copyTo(seen, mask, luma[where])
            trust[inner.slices][agrees] = 1
        scene.previous.fill(luma)
        confirmed = (one for one in scene.tracker.visible if one.sightings >= MIN_SIGHTINGS)
        boxes = {one.identity: one.box.overlap(scene.view).scaled(scale) for one in confirmed}
        return Frame(image, t_us, trust, boxes, skipped)

    def _between(
        self, interval: Interpolator, before: Frame, after: Frame, times: list[int]
    ) -> Iterator[Frame]:
        rate = self.config.rate
        for number, (inputs, wide) in enumerate(interval.frames(rate), 1):
            blocks, trust = synthesise(self._networks["between"], inputs, None)
            image, _ = to_rgb(blocks, recall_chroma(wide, []), self.config.scale)
            boxes = {
                identity: before.instances[identity].towards(box, number / rate)
                for identity, box in after.instances.items()
                if identity in before.instances
            }
            yield Frame(image, times[number], trust, boxes)
