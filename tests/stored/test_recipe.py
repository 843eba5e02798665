"""Recipes as the first release wrote them into a run's folder."""

import dataclasses
import json
from pathlib import Path

import pytest

from lava_esr.training.recipe import read_recipe

FOLDER = Path(__file__).parent / "v1" / "recipe"


@pytest.mark.parametrize("name", ["camera", "general-4x", "paper"])
def test_it_opens_whole(name):
    values = json.loads(json.dumps(dataclasses.asdict(read_recipe(FOLDER / f"{name}.toml"))))
    assert values == json.loads((FOLDER / f"{name}.json").read_text())
