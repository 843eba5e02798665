"""Scenes for the simulator: layers of pictures that move, seen at any time and any size."""

from lava_esr.events.scenes.builtin import demo_scene, moving_photo, random_scene
from lava_esr.events.scenes.motion import MovingPicture, MovingScene
from lava_esr.events.scenes.pictures import PHOTO_SUFFIXES, generated_picture, read_photo, read_photos
from lava_esr.events.scenes.varied import varied_frames, varied_recordings

__all__ = [
    "PHOTO_SUFFIXES",
    "MovingPicture",
    "MovingScene",
    "demo_scene",
    "generated_picture",
    "moving_photo",
    "random_scene",
    "read_photo",
    "read_photos",
    "varied_frames",
    "varied_recordings",
]
