"""The level design: a ReLU network learns each sub-pixel's change of brightness, from pairs of sensors."""

import numpy as np

from lava_esr.evaluation.gain import GainOverCopying
from lava_esr.evaluation.pairs import Pair, make_pair
from lava_esr.events.array import Recording
from lava_esr.network import Model
from lava_esr.training.designs import TrainingDesign
from lava_esr.training.designs.level.learner import LevelLearner
from lava_esr.training.designs.level.recipe import LevelRecipe
from lava_esr.training.designs.level.samples import LevelSamples
from lava_esr.training.validation import Validation


class GainValidation(Validation):
    measure = "gain over copying as frames (dB)"
    higher_is_better = True

    def make_pair(self, recording: Recording, like: Model) -> Pair:
        return make_pair(recording, like.scale, "twice")

    def score(self, model: Model, pair: Pair) -> float:
        return float(
            np.nan_to_num(GainOverCopying(pair, model.scale).of_model_frames(model), posinf=0, neginf=0)
        )


DESIGN = TrainingDesign(LevelRecipe, LevelSamples, LevelLearner, GainValidation)
