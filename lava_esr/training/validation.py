"""Scoring a network during training, through the same code that users run it with."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from lava_esr.evaluation.metrics import BLOCK_US, rmse_st
from lava_esr.evaluation.pairs import Pair, make_pair, own_protocol
from lava_esr.evaluation.protocols import as_method, run_method, scorable
from lava_esr.events.array import Recording, index_at
from lava_esr.network import Model

MAX_RECORDINGS = 40
MAX_EVENTS = 150_000
MAX_US = 40 * BLOCK_US


class Validation(ABC):
    """A model's mean score on the beginnings of held-out recordings. It is false if there are none."""

    measure: ClassVar[str]  # the score's name, for people
    higher_is_better: ClassVar[bool] = False

    def __init__(self, recordings: Sequence[Recording], like: Model) -> None:
        self.pairs: list[Pair] = []
        for recording in filter(len, recordings[:MAX_RECORDINGS]):
            end = min(MAX_EVENTS, index_at(recording.events, int(recording["t"][0]) + MAX_US))
            if scorable(start := Recording(recording.events[:end], recording.size)):
                self.pairs.append(self.make_pair(start, like))

    def make_pair(self, recording: Recording, like: Model) -> Pair:
        """The recording as the truth, with the input that models such as `like` are made for."""
        return make_pair(recording, like.scale, own_protocol(like))

    @abstractmethod
    def score(self, model: Model, pair: Pair) -> float: ...

    def __bool__(self) -> bool:
        return bool(self.pairs)

    def __call__(self, model: Model) -> float:
        return float(np.mean([self.score(model, pair) for pair in self.pairs]))


class RmseValidation(Validation):
    measure = "RMSE_ST"

    def score(self, model: Model, pair: Pair) -> float:
        return rmse_st(run_method(as_method(model, threads=1), pair, model.scale), pair.truth.events).rmse
