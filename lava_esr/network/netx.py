"""Networks in NetX's HDF5 layout, as lava-dl writes and loads them.

Reading is strict: whatever stock NetX would reject, or ignore without a word, is refused by layer name.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lava_esr.errors import ModelError
from lava_esr.files import PathLike
from lava_esr.network.layers import (
    MAX_PADDING,
    VALUE_LIMIT,
    Conv,
    Dense,
    Input,
    Integers,
    Layer,
    Network,
    Shape,
    conv_shape,
)
from lava_esr.network.limits import WEIGHT_RANGE
from lava_esr.network.neurons import NEURONS, Cuba, Neuron

FORMAT_VERSION = 2  # the latest that this release reads
GROUP = "lava_esr"
MAX_FILE_VALUES = 1 << 26
MAX_LAYERS = 256

# What NetX gives a dense layer that has no neuron: a voltage that sums the input and hardly ever fires.
_ACCUMULATOR = Cuba(threshold=(1 << 17) - 1, current_decay=0, voltage_decay=4096)


@contextmanager
def open_netx(path: PathLike) -> Iterator[h5py.File]:
    """Open a file, and report whatever is wrong with it or missing from it as a `ModelError`."""
    try:
        with h5py.File(path, "r") as file:
            yield file
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error
    except (OSError, KeyError, ValueError, TypeError, IndexError, AttributeError, RuntimeError) as error:
        cause = f"is not a complete NetX file ({error})" if Path(path).exists() else "does not exist"
        raise ModelError(f"{path} {cause}; give a file from `lava-esr train` or `lava-esr export`") from error


def read_integers(group: h5py.Group, key: str) -> Integers:
    dataset = group[key]
    if dataset.size > MAX_FILE_VALUES or dataset.external or dataset.is_virtual:
        raise ModelError(f"{key} must hold at most {MAX_FILE_VALUES:,} values, inside the file")
    values = np.asarray(dataset[()])
    if values.dtype.kind not in "biuf" or not np.all(
        (np.abs(values) < VALUE_LIMIT) & (values == values // 1)
    ):
        raise ModelError(f"{key} holds values that are not 24-bit integers; export quantised values")
    return values.astype(np.int32)


def _text(group: h5py.Group, key: str) -> str:
    return str(np.ravel(group[key].asstr()[()])[0])


def _pair(group: h5py.Group, key: str, least: int) -> tuple[int, int]:
    rows, columns = np.broadcast_to(read_integers(group, key), 2).tolist()
    if not least <= min(rows, columns) <= max(rows, columns) <= MAX_PADDING:
        raise ModelError(f"its {key} is outside {least} to {MAX_PADDING}")
    return rows, columns


def _shape(group: h5py.Group) -> Shape:
    channels, height, width = [*read_integers(group, "shape").tolist(), 1, 1][:3]
    return channels, height, width


class Datasets(Mapping[str, Any]):
    """A group's datasets as text or checked integers, each read only when it is asked for."""

    def __init__(self, group: h5py.Group) -> None:
        self._group = group

    def __getitem__(self, key: str) -> Any:
        is_text = h5py.check_string_dtype(self._group[key].dtype)
        return _text(self._group, key) if is_text else read_integers(self._group, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._group)

    def __len__(self) -> int:
        return len(self._group)


def _neuron(group: h5py.Group, layer_type: str) -> Neuron:
    if (name := _text(group, "type")) not in NEURONS or layer_type not in NEURONS[name].layer_types:
        known = ", ".join(known for known, kind in NEURONS.items() if layer_type in kind.layer_types)
        raise ModelError(f"its neurons are {name}; such a layer may have only {known}")
    neuron = NEURONS[name].from_netx(Datasets(group))
    if fault := neuron.fault():
        raise ModelError(fault)
    return neuron


def _plain_kernel(group: h5py.Group) -> Integers:
    """The weights with groups and dilation written out as zeros."""
    weight = read_integers(group, "weight")
    outputs, inputs, rows, columns = weight.shape[:4]
    (gap_y, gap_x), (groups, _) = _pair(group, "dilation", 1), _pair(group, "groups", 1)
    shape = (groups, outputs // groups, groups, inputs, (rows - 1) * gap_y + 1, (columns - 1) * gap_x + 1)
    if np.prod(shape, dtype=float) > MAX_FILE_VALUES:
        raise ModelError(f"its kernel spans more than {MAX_FILE_VALUES:,} values")
    plain = np.zeros(shape, np.int32)
    for index, part in enumerate(weight.reshape(groups, -1, inputs, rows, columns)):
        plain[index, :, index, :, ::gap_y, ::gap_x] = part
    return plain.reshape(outputs, groups * inputs, *shape[4:])


def _layer(group: h5py.Group, kind: str) -> Layer:
    if "delay" in group and read_integers(group, "delay").any():
        cause = "NetX would ignore its delays" if kind == "conv" else "delays are not supported"
        raise ModelError(f"{cause}; train without")
    if kind == "input":
        return Input(_neuron(group["neuron"], kind))
    bias = read_integers(group, "bias").reshape(_shape(group)[0], 1, 1) if "bias" in group else None
    if kind == "conv":
        geometry = _pair(group, "padding", 0), _pair(group, "stride", 1)
        return Conv(_plain_kernel(group), _neuron(group["neuron"], kind), *geometry, bias)
    neuron = _neuron(group["neuron"], kind) if "neuron" in group else _ACCUMULATOR
    weight = read_integers(group, "weight").reshape(np.prod(_shape(group)), -1)
    if not (weight.any() and WEIGHT_RANGE[0] <= weight.min() <= weight.max() <= WEIGHT_RANGE[1]):
        raise ModelError("NetX would clip its weights to -256 to 254, or fail as all are zero; quantise them")
    return Dense(weight, neuron, bias)


def _input_shape(first: h5py.Group) -> Shape:
    if _text(first, "type") == "input":
        return _shape(first)
    if _text(first, "type") == "dense":
        return first["weight"].size // int(np.prod(_shape(first))), 1, 1
    raise ModelError("it has no input layer, so its input size is unknown; export it with one")


def read_layers(file: h5py.File, input_bits: int) -> Network:
    if not 0 < len(file["layer"]) <= MAX_LAYERS:
        raise ModelError(f"a network has 1 to {MAX_LAYERS} layers")
    shape = input_shape = _input_shape(file["layer/0"])
    layers: list[Layer] = []
    for index in range(len(file["layer"])):
        group = file[f"layer/{index}"]
        kind = _text(group, "type")
        if kind == "flatten" or (kind == "input" and index == 0 and "neuron" not in group):
            continue
        try:
            if kind not in ("conv", "dense") and (kind, index) != ("input", 0):
                raise ModelError("only a chain of input, conv, flatten and dense layers loads")
            layers.append(_layer(group, kind))
            shape = conv_shape(layers[-1].as_conv(shape), shape)
            if np.prod(shape) != np.prod(_shape(group)):
                raise ModelError(f"it states shape {_shape(group)}, but computes {shape}")
        except ModelError as error:
            raise ModelError(f"layer {index} ({kind}): {error}") from error
    if not layers:
        raise ModelError("it has no layer with neurons")
    network = Network(input_shape, tuple(layers), input_bits)
    network.check()
    return network


def _fields(layer: Layer, shape: Shape) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "shape": shape[:1] if isinstance(layer, Dense) else shape,
        "neuron/type": layer.neuron.netx_types[0],
        **{f"neuron/{key}": value for key, value in layer.neuron.netx_fields().items()},
    }
    if layer.bias is not None:
        if isinstance(layer, Input) or layer.bias.size != shape[0]:
            raise ModelError("NetX stores one bias for each channel of a conv or dense layer, and no other")
        fields["bias"] = layer.bias.reshape(-1)
    if isinstance(layer, Dense):
        fields |= {"weight": layer.weight, "inFeatures": layer.weight.shape[1], "outFeatures": shape[0]}
    if isinstance(layer, Conv):
        fields |= {"weight": layer.weight, "inChannels": layer.weight.shape[1], "outChannels": shape[0]}
        fields |= {"kernelSize": layer.weight.shape[2:], "stride": layer.stride, "padding": layer.padding}
        fields |= {"dilation": (1, 1), "groups": 1}
    return fields


def write_layers(file: h5py.File, network: Network) -> None:
    shapes = network.shapes
    entries: list[tuple[str, dict[str, Any]]] = []
    if not isinstance(network.layers[0], Input):
        entries.append(("input", {"shape": network.input_shape}))
    for layer, shape in zip(network.layers, shapes[1:], strict=True):
        if isinstance(layer, Dense) and len(entries[-1][1]["shape"]) == 3:
            entries.append(("flatten", {}))
        entries.append((layer.netx_type, _fields(layer, shape)))
    for index, (kind, fields) in enumerate(entries):
        group = file.create_group(f"layer/{index}")
        group["type"] = np.array([kind], "S10")
        for key, value in fields.items():
            group[key] = value


def model_group(file: h5py.File) -> h5py.Group:
    """The group with a model's settings, if this release can read it."""
    if GROUP not in file:
        raise ModelError("it is a NetX network, but has no decoder; give a model from `lava-esr train`")
    if (version := int(file[GROUP].attrs["format_version"])) > FORMAT_VERSION:
        raise ModelError(f"it has format version {version}, newer than {FORMAT_VERSION}; upgrade lava-esr")
    return file[GROUP]


def load_network(path: PathLike) -> Network:
    """Open any NetX chain of CUBA layers or of sigma-delta convolutions, at the size in its file.

    Args:
        path: A file from lava-dl's `export_hdf5`, or one of our models. A CUBA network that is not ours
            takes binary input.

    Raises:
        ModelError: The file is missing or damaged, or has a layer that we cannot run as stock NetX would.

    Example:
        >>> network = load_network("their-network.net")
        >>> network.shapes  # of the input, then of each layer's output
    """
    with open_netx(path) as file:
        return read_layers(file, int(model_group(file).attrs["input_bits"]) if GROUP in file else 1)


def save_network(network: Network, path: PathLike) -> None:
    """Write a bare NetX file, unchecked, for the simulator."""
    with h5py.File(path, "w") as file:
        write_layers(file, network)
