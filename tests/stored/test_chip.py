"""Chip files of the first release."""

import dataclasses
import json
from pathlib import Path

import pytest

from lava_esr.hardware import load_chip

FOLDER = Path(__file__).parent / "v1" / "chip"


@pytest.mark.parametrize("name", ["loihi1", "loihi2"])
def test_it_opens_whole(name):
    values = json.loads(json.dumps(dataclasses.asdict(load_chip(FOLDER / f"{name}.toml"))))
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    assert {key: values[key] for key in expected} == expected
