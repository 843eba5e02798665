"""A design that shares nothing with the CUBA ones trains from one module."""

import sys
from dataclasses import dataclass, replace
from typing import Annotated

import pytest
import torch

from lava_esr.errors import InputError
from lava_esr.settings import within
from lava_esr.training import designs
from lava_esr.training.learner import AdamLearner, StepFigures
from lava_esr.training.loop import train
from lava_esr.training.recipe import Recipe, fine_tuning, parse_recipe, read_recipe
from lava_esr.training.validation import Validation
from tests.helpers import random_model, random_recording


@dataclass(frozen=True, kw_only=True)
class ToyRecipe(Recipe):
    target: Annotated[float, within(0, 9)] = 3.0


class ToyLearner(AdamLearner):
    """It learns one number, and stores it as a placed model's greed."""

    def build(self):
        self.greed = torch.nn.Parameter(torch.ones(()))

    def start_from(self, model):
        self.greed.data.fill_(model.design.greed)

    def step(self, step, samples, mapper=map):
        loss = (self.greed - samples).square()
        loss.backward()
        self.update(step)
        return StepFigures(loss.item(), 0)

    def models(self, name):
        model = random_model()
        return [replace(model, name=name, design=replace(model.design, greed=self.greed.item()))]


class Greed(Validation):
    measure = "greed"
    higher_is_better = True

    def score(self, model, pair):
        return model.design.greed


DESIGN = designs.TrainingDesign(ToyRecipe, lambda recipe, *data: recipe.target, ToyLearner, Greed)


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(f"from {__name__} import DESIGN")
    monkeypatch.setattr(designs, "__path__", [*designs.__path__, str(tmp_path)])
    yield {"network": {"design": "toy"}, "steps": 40, "learning_rate": 0.3}
    del sys.modules[f"{designs.__name__}.toy"]


def test_it_trains_and_fine_tunes_by_its_own_score(toy, tmp_path):
    recordings = [random_recording()]
    first = train(parse_recipe(toy), recordings, tmp_path / "first")
    assert first.score == pytest.approx(3, abs=0.3) and read_recipe(first.path) == parse_recipe(toy)
    for target, keeps_start in ((0, True), (9, False)):
        recipe = fine_tuning(parse_recipe(toy | {"target": target}), 2)
        tuned = train(recipe, recordings, tmp_path / str(target), start_from=first.model)
        assert (tuned.kept_start, tuned.start_score) == (keeps_start, first.score)
        assert tuned.model.design.greed == max(tuned.trained_score, first.score)


def test_it_has_only_its_own_keys(toy):
    with pytest.raises(InputError, match="loss is unknown"):
        parse_recipe(toy | {"loss": {}})
