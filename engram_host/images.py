"""High-resolution pixels, kept in the form that alignment reads."""

import cv2
import numpy as np

from engram_host.observations import Array, Box, Size, size_of

PAD = 16
RIM = 3  # the reach of the resampling filter


def to_ycc(image: Array) -> Array:
    """RGB to float luma, Cr and Cb (BT.601, full range), with the chroma centred on 0."""
    ycc: Array = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2YCrCb)
    ycc[..., 1:] -= 0.5
    return ycc


def to_luma(image: Array) -> Array:
    return cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY)


def to_bytes(image: Array) -> Array:
    return np.rint(image).clip(0, 255).astype(np.uint8)


def downsample(image: Array, scale: int) -> Array:
    """The mean of each block: what a wide pixel sees."""
    size = image.shape[1] // scale, image.shape[0] // scale
    return cv2.resize(image.astype(np.float32, copy=False), size, interpolation=cv2.INTER_AREA)


def whole_blocks(image: Array, box: Box, scale: int) -> tuple[Array, Box]:
    """The part of an image at `box` that fills whole wide pixels, and the box of those wide pixels."""
    blocks = box.blocks(scale)
    return image[blocks.scaled(scale).within(box)], blocks


def upsample(image: Array, scale: int) -> Array:
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)


def to_blocks(plane: Array, scale: int) -> Array:
    """(height × scale, width × scale) to (height, width, scale²)."""
    height, width = plane.shape[0] // scale, plane.shape[1] // scale
    rows = np.ascontiguousarray(plane).view(f"V{scale * plane.itemsize}").reshape(height, scale, width)
    return np.ascontiguousarray(rows.transpose(0, 2, 1)).view(plane.dtype)


def from_blocks(blocks: Array, scale: int) -> Array:
    height, width = blocks.shape[:2]
    rows = np.ascontiguousarray(blocks).view(f"V{scale * blocks.itemsize}")
    return np.ascontiguousarray(rows.transpose(0, 2, 1)).reshape(height * scale, width).view(blocks.dtype)


class Canvas:
    """A canvas with a border of `PAD`, whose luma is NaN where nothing was seen.

    `guide[y, x]` is the mean luma of the block whose top-left corner is (x, y): what a wide pixel there would
    see. Matching against it is free of the aliasing that two wide frames have between them.
    """

    def __init__(self, size: Size, scale: int) -> None:
        self.box = Box(0, 0, *size)
        self.scale = scale
        shape = size[1] + 2 * PAD, size[0] + 2 * PAD
        self.luma = np.full(shape, np.nan, np.float32)
        self.guide = self.luma.copy()
        self.chroma = np.full((*shape, 2), 128, np.uint8)

    @classmethod
    def of(cls, image: Array, scale: int, known: Array | None = None) -> "Canvas":
        canvas = cls(size_of(image), scale)
        canvas.paste(image, 0, 0, known)
        return canvas

    def known(self, box: Box) -> Array:
        return ~np.isnan(self.luma[box.moved(PAD, PAD).slices])

    def paste(self, image: Array, x: int, y: int, where: Array | None = None) -> None:
        """Write an RGB image that lies inside the canvas, or the pixels of it that `where` marks."""
        box = Box.of(image, x + PAD, y + PAD)
        luma, chroma = to_luma(image), cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)[..., 1:]
        where = np.ones(luma.shape, np.uint8) if where is None else where.view(np.uint8)
        cv2.copyTo(luma, where, self.luma[box.slices])
        cv2.copyTo(chroma, where, self.chroma[box.slices])
        # Repeat the edge into unknown surroundings, so that resampling can reach the last known pixel.
        surround = self.luma[box.grown(RIM).slices]
        luma, where = (
            cv2.copyMakeBorder(one, RIM, RIM, RIM, RIM, cv2.BORDER_REPLICATE) for one in (luma, where)
        )
        cv2.copyTo(luma, where & np.isnan(surround), surround)
        self._update_guide(box.grown(RIM))

    def fill(self, luma: Array) -> None:
        """Replace all the luma, and leave the chroma alone."""
        cv2.copyMakeBorder(luma, PAD, PAD, PAD, PAD, cv2.BORDER_REPLICATE, dst=self.luma)
        self._block_means(self.luma, self.guide)

    def image(self) -> Array:
        """The canvas as RGB, black where it is unknown."""
        inside = self.box.moved(PAD, PAD).slices
        ycc = np.dstack([to_bytes(np.nan_to_num(self.luma[inside])), self.chroma[inside]])
        return cv2.cvtColor(ycc, cv2.COLOR_YCrCb2RGB)

    def _update_guide(self, changed: Box) -> None:
        reach = self.scale
        means = self._block_means(self.luma[changed.grown(reach).slices])
        self.guide[changed.grown(reach).slices][:-reach, :-reach] = means[:-reach, :-reach]

    def _block_means(self, luma: Array, out: Array | None = None) -> Array:
        taps = np.full(self.scale, 1 / self.scale, np.float32)  # a running sum would spread NaN along a row
        return cv2.sepFilter2D(luma, -1, taps, taps, dst=out, anchor=(0, 0))
