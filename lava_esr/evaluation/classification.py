"""Does a finer stream help recognition? The same small classifier is trained on each kind of stream.

The event paper uses a ResNet-34 on a learned representation. This is a three-layer network on a voxel grid:
it ranks the streams, but its accuracies cannot be set beside the paper's.
"""

from collections import defaultdict

import numpy as np
import torch

from lava_esr.errors import InputError, option
from lava_esr.evaluation.datasets import Recordings
from lava_esr.evaluation.pairs import make_pair, own_protocol
from lava_esr.evaluation.protocols import Figures, downstream_inputs
from lava_esr.events.array import Events, Recording, Size
from lava_esr.network import Model

TIME_BINS = 6
BATCH = 32
MAX_VOXELS = 1 << 32  # a byte each, for each of four streams


def _voxel_grid(events: Events, truth: Recording) -> torch.Tensor:
    """Counts as (time bins and polarities, rows, columns), over the span of `truth`."""
    shape = 2 * TIME_BINS, truth.height, truth.width
    time_bin = (events["t"] - truth["t"][0]) * TIME_BINS // (truth.duration_us + 1)
    channel = 2 * time_bin.clip(0, TIME_BINS - 1) + events["p"]
    voxels = np.ravel_multi_index((channel, events["y"], events["x"]), shape)
    return torch.from_numpy(np.bincount(voxels, minlength=np.prod(shape)).clip(0, 255)).view(shape)


def _voxel_grids(recordings: Recordings, model: Model, size: Size) -> dict[str, torch.Tensor]:
    """For each kind of stream, the grids of all recordings."""
    shape = len(recordings), 2 * TIME_BINS, size[1], size[0]
    grids: dict[str, torch.Tensor] = defaultdict(lambda: torch.zeros(shape, dtype=torch.uint8))
    for index, (name, truth) in enumerate(recordings.named()):
        if len(truth) == 0:
            raise InputError(f"{name} has no events; remove it")
        if truth.size != size:
            raise InputError(
                f"{name} is not {size[0]}x{size[1]} as the first is; give {option('size')}, or remove it"
            )
        pair = make_pair(truth, model.scale, own_protocol(model))
        for kind, events in downstream_inputs(pair, model, threads=1).items():
            grids[kind][index] = _voxel_grid(events, truth)
    return grids


def _predict(train: torch.Tensor, labels: torch.Tensor, test: torch.Tensor, epochs: int) -> torch.Tensor:
    nn, layers = torch.nn, []
    for inputs, outputs in ((2 * TIME_BINS, 16), (16, 32), (32, 64)):
        layers += [
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.GroupNorm(4, outputs),
            nn.ReLU(),
            nn.MaxPool2d(2, ceil_mode=True),
        ]
    network = nn.Sequential(
        *layers,
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(1024, int(labels.max()) + 1),
    )
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 3e-3, total_steps=epochs * -(-len(train) // BATCH)
    )
    for _ in range(epochs):
        for batch in torch.randperm(len(train)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(train[batch].float()), labels[batch]).backward()
            optimiser.step()
            schedule.step()
    with torch.no_grad():
        return torch.cat([network.eval()(batch.float()).argmax(1) for batch in test.split(BATCH)])


def classify(
    train: Recordings, test: Recordings, model: Model, epochs: int = 12, seeds: int = 3
) -> dict[str, Figures]:
    """Test accuracy for each kind of stream, over several seeds. A recording's class is its folder's name."""
    classes, size = sorted({entry.label for entry in train.entries}), train[0].size
    if len(classes) < 2 or not {entry.label for entry in test.entries} <= set(classes):
        raise InputError("put the recordings in one folder for each class, with the same names in both parts")
    if (len(train) + len(test)) * 2 * TIME_BINS * size[0] * size[1] > MAX_VOXELS:
        raise InputError(
            f"the voxel grids would take over 16 GB; use fewer recordings, with {option('limit')}"
        )
    train_labels, test_labels = (
        torch.tensor([classes.index(each.label) for each in part.entries]) for part in (train, test)
    )
    train_grids, test_grids, scores = _voxel_grids(train, model, size), _voxel_grids(test, model, size), {}
    for name in train_grids:
        accuracies = []
        for seed in range(seeds):
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(seed)
                predicted = _predict(train_grids[name], train_labels, test_grids[name], epochs)
            accuracies.append(float((predicted == test_labels).float().mean()))
        scores[name] = {
            "accuracy": float(np.mean(accuracies)),
            "lowest": min(accuracies),
            "highest": max(accuracies),
        }
    return scores
