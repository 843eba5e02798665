"""A level model, in version 2 of the model file."""

from pathlib import Path

import lava_esr
from lava_esr.models import same_data
from tests.helpers import random_level_model


def test_it_opens_whole():
    assert same_data(lava_esr.load(Path(__file__).parent / "v2" / "level.net"), random_level_model(1))
