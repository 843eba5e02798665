"""Model files: a NetX network, and a group that stock NetX ignores for what NetX has no field for."""

import dataclasses
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import netx_models
from lava_esr.decoders import DESIGNS
from lava_esr.decoders.direct import Direct
from lava_esr.decoders.readout import Readout
from lava_esr.decoders.split import Split
from lava_esr.errors import ModelError
from lava_esr.events.array import Size
from lava_esr.files import PathLike, atomic_output
from lava_esr.network.layers import Conv
from lava_esr.network.limits import check_chip_ranges
from lava_esr.network.model import POLARITIES, Design, Model
from lava_esr.network.netx import (
    FORMAT_VERSION,
    GROUP,
    load_network,
    model_group,
    open_netx,
    read_integers,
    read_layers,
    write_layers,
)

ModelLike = Model | PathLike

_RANGES = {"scale": (2, 4), "step_us": (1, 1_000_000), "lookahead_steps": (0, 1023), "input_bits": (1, 8)}
_DECODER_RANGES = {
    "window": (1, 1024),
    "leak": (0, 1),
    "greed": (0, 1000),
    "reach_us": (0, 10**6),
}


def _check_ranges(values: dict[str, Any], ranges: dict[str, tuple[int, int]]) -> None:
    for name, (least, most) in ranges.items():
        if not least <= values.get(name, least) <= most:
            raise ModelError(f"{name} is {values[name]}; it must be from {least} to {most}")


def check_model(model: Model) -> None:
    """Refuse a model whose parts do not fit one another."""
    _check_ranges(vars(model), _RANGES)
    if model.scale == 3:
        raise ModelError("scale is 3; it must be 2 or 4")
    network = model.network((64, 64))
    for index, layer in enumerate(model.layers):
        if not isinstance(layer, Conv) or layer.stride != (1, 1) or network.shapes[index + 1][1:] != (64, 64):
            raise ModelError(f"{network.layer_name(index)} changes the image size; use padded convolutions")
    if network.settling_steps() is None:
        raise ModelError("a layer has a bias or a decay of zero, so it never comes to rest; train without")
    channels, cells, decoding = network.shapes[-1][0], model.scale**2, model.design
    if isinstance(decoding, Direct):
        if channels != POLARITIES * cells:
            raise ModelError(
                f"a direct model's last layer needs {POLARITIES * cells} channels, not {channels}"
            )
        return
    kernel, bias, mix = vars(decoding.readout).values()
    window, hidden = kernel.shape[1] if kernel.ndim == 4 else 0, len(mix)
    outputs = 2 * cells if isinstance(decoding, Split) else cells
    shapes = (
        (POLARITIES, window, channels, outputs + hidden),
        (POLARITIES, outputs + hidden),
        (hidden, outputs),
    )
    if (kernel.shape, bias.shape, mix.shape) != shapes:
        raise ModelError(f"the readout of shape {kernel.shape} does not fit the last layer and the scale")
    _check_ranges(vars(decoding) | {"window": window}, _DECODER_RANGES)


def _read_decoding(group: h5py.Group) -> Design:
    kind = DESIGNS[group.attrs["decoder"]]
    values: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        if field.type is Readout:
            values[field.name] = Readout(
                *(read_integers(group, key).astype(np.int16) for key in ("kernel", "bias", "mix"))
            )
        else:
            values[field.name] = field.type(group.attrs[field.name])  # type: ignore[operator]
    return kind(**values)


def _write_model(file: h5py.File, model: Model) -> None:
    group = file.create_group(GROUP)
    group.attrs.update({name: getattr(model, name) for name in ("name", *_RANGES)})
    group.attrs.update(format_version=FORMAT_VERSION, decoder=type(model.design).__name__.lower())
    for name, value in vars(model.design).items():
        if isinstance(value, Readout):
            group.update(vars(value))
        else:
            group.attrs[name] = value


def locate(model: PathLike) -> Path:
    """The file of a shipped model's name, or else the path itself."""
    if isinstance(model, str) and model.lower() in netx_models.names():
        return netx_models.path(model.lower())
    if not Path(model).is_file():
        raise ModelError(
            f"there is no model {model}; give a .net file or one of {', '.join(netx_models.names())}"
        )
    return Path(model)


def load(model: ModelLike) -> Model:
    """A model by its name or file. It runs at any sensor size, whatever size the file was exported for."""
    if isinstance(model, Model):
        check_model(model)
        return model
    with open_netx(locate(model)) as file:
        group = model_group(file)
        numbers = {name: int(group.attrs[name]) for name in _RANGES}
        layers: Any = read_layers(file, numbers["input_bits"]).layers
        return load(Model(str(group.attrs["name"]), layers, _read_decoding(group), **numbers))


def same_data(a: Any, b: Any) -> bool:
    """Equality for dataclasses that hold arrays."""
    if dataclasses.is_dataclass(a):
        return type(a) is type(b) and same_data(tuple(vars(a).values()), tuple(vars(b).values()))
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same_data, a, b))
    return bool(np.array_equal(a, b))


def export(model: ModelLike, path: PathLike, size: Size, *, force: bool = False) -> None:
    """Write a model as NetX for one sensor size. The file appears only once it has been read back whole."""
    model = load(model)
    network = model.network(size)
    check_chip_ranges(network)
    with atomic_output(path, force=force) as temporary:
        with h5py.File(temporary, "w") as file:
            write_layers(file, network)
            _write_model(file, model)
        if not (same_data(load(temporary), model) and same_data(load_network(temporary), network)):
            raise ModelError(f"{path} would not hold the model as it is; nothing was written")
