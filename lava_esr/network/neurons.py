"""The kinds of neuron. Each owns its arithmetic, NetX fields, ranges, messages and way of coming to rest.

In the equations, t counts ticks, and `a[t]` is the sum of weight times input over the previous tick's input,
wrapped to 24 signed bits. All values are integers in the units of a NetX file.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lava_esr.errors import ModelError
from lava_esr.network.messages import GRADED_BITS, CountFormat, GradedFormat, MessageFormat, SpikeFormat
from lava_esr.network.raster import Shape, is_within

DECAY_ONE = 4096
STATE_LIMIT = 1 << 23
STATE_SHIFT = 6
ACTIVATION_SHIFT = 12  # NetX's `spike_exp` and `state_exp`: a sigma-delta threshold or bias of 1 is 4096

MAX_CUBA_THRESHOLD = (1 << 17) - 1
CUBA_BIAS_LIMIT = 1 << 12
MAX_CUBA_INPUT_SUM = (1 << 15) - 1


class Neuron(ABC):
    """The parameters that all neurons of a layer share. Every layer of a network has the same kind."""

    netx_types: ClassVar[tuple[str, ...]]  # the first is the one that is written
    layer_types: ClassVar[tuple[str, ...]]  # the NetX layers that may have it
    forgets: ClassVar[bool]  # at rest, its state is what it started with
    lava_bias: ClassVar[tuple[str, int]]  # the Lava Process's Var for the bias, and its value for a bias of 1

    @classmethod
    @abstractmethod
    def from_netx(cls, fields: Mapping[str, Any]) -> "Neuron":
        """Read a layer's `neuron` group. What stock NetX would ignore raises `ModelError`."""

    @abstractmethod
    def netx_fields(self) -> dict[str, Any]:
        """The datasets of a layer's `neuron` group, other than `type`."""

    @abstractmethod
    def input_format(self, shape: Shape, input_bits: int) -> MessageFormat:
        """What a network takes if its first layer has this neuron."""

    @abstractmethod
    def output_format(self, shape: Shape) -> MessageFormat: ...

    @abstractmethod
    def fault(self) -> str | None:
        """Why no back end can run these parameters, or None."""

    @abstractmethod
    def chip_fault(self, weight: NDArray[np.int64], bias: NDArray[Any], input_bits: int) -> str | None:
        """Why Loihi cannot hold the layer, or None. `weight` is (outputs, the inputs of each)."""

    @abstractmethod
    def settling_ticks(self, biased: bool) -> int | None:
        """The silent ticks after which more of them change nothing; None if that may never be so."""


def _shared(fields: Mapping[str, Any], key: str) -> int:
    values = np.unique(fields[key])
    if len(values) != 1:
        raise ModelError("its neurons differ in threshold or decay; train with shared_param=True")
    return int(values[0])


def _refuse_ignored(fields: Mapping[str, Any], key: str, what: str) -> None:
    if np.any(fields.get(key, 0)):
        raise ModelError(f"NetX would ignore its {what}; train without")


@dataclass(frozen=True)
class Cuba(Neuron):
    """Loihi's current-based leaky integrate-and-fire (CUBA) neuron, which sends binary spikes.

    With `tz(x, d) = sign(x) * (|x| * (4096 - d) >> 12)`:

        u[t] = wrap24(tz(u[t - 1], current_decay) + 64 * a[t])
        v[t] = clip24(tz(v[t - 1], voltage_decay) + u[t] + 64 * bias)
        s[t] = v[t] > 64 * threshold, and then v[t] = 0

    Attributes:
        threshold: NetX's `vThMant`, from 0 to 131,071.
        current_decay: The share of the current that is lost in a tick, in 4096ths.
        voltage_decay: The same for the voltage.
    """

    netx_types = ("CUBA", "LOIHI")
    layer_types = ("input", "conv", "dense")
    forgets = True
    lava_bias = ("bias_mant", 1)

    threshold: int
    current_decay: int
    voltage_decay: int

    @classmethod
    def from_netx(cls, fields: Mapping[str, Any]) -> "Cuba":
        _refuse_ignored(fields, "gradedSpike", "graded spikes")
        _refuse_ignored(fields, "weight_exp", "batch-norm exponent")
        return cls(*(_shared(fields, key) for key in ("vThMant", "iDecay", "vDecay")))

    def netx_fields(self) -> dict[str, Any]:
        return {
            "vThMant": self.threshold,
            "iDecay": self.current_decay,
            "vDecay": self.voltage_decay,
            "refDelay": 1,
            "gradedSpike": False,
        }

    def input_format(self, shape: Shape, input_bits: int) -> MessageFormat:
        return CountFormat(shape, input_bits)

    def output_format(self, shape: Shape) -> MessageFormat:
        return SpikeFormat(shape, 1)

    def fault(self) -> str | None:
        if not is_within(self.threshold, 0, MAX_CUBA_THRESHOLD):
            return f"its threshold {self.threshold} is no integer from 0 to {MAX_CUBA_THRESHOLD}"
        if not (is_within(self.current_decay, 0, DECAY_ONE) and is_within(self.voltage_decay, 0, DECAY_ONE)):
            return f"its decays {self.current_decay} and {self.voltage_decay} must be 0 to {DECAY_ONE}"
        return None

    @property
    def max_input_sum(self) -> int:
        """The largest input sum that fits 16 bits and, held for ever, does not wrap the current around."""
        steady = max(0, STATE_LIMIT * self.current_decay // DECAY_ONE - 1) >> STATE_SHIFT
        return min(MAX_CUBA_INPUT_SUM, steady)

    def chip_fault(self, weight: NDArray[np.int64], bias: NDArray[Any], input_bits: int) -> str | None:
        """No input may drive it out of range. The voltage may saturate: all back ends clip it alike."""
        if not -CUBA_BIAS_LIMIT <= bias.min() <= bias.max() < CUBA_BIAS_LIMIT:
            return "its bias needs more than 13 bits"
        largest_weights = max(weight.clip(min=0).sum(1).max(), -weight.clip(max=0).sum(1).min())
        largest = ((1 << input_bits) - 1) * largest_weights
        if largest > MAX_CUBA_INPUT_SUM:
            return (
                f"its input sum can reach {largest}, beyond 16 bits; use smaller weights or fewer input bits"
            )
        if largest > self.max_input_sum:
            return (
                f"with an input sum of up to {largest} its current can wrap around 24 bits; "
                "use smaller weights, fewer input bits or a faster current decay"
            )
        return None

    def settling_ticks(self, biased: bool) -> int | None:
        if biased or self.fault() or 0 in (self.current_decay, self.voltage_decay):
            return None
        ticks = 1
        for decay in (self.current_decay, self.voltage_decay):
            state = 1 << 31
            while state:
                state = state * (DECAY_ONE - int(decay)) // DECAY_ONE
                ticks += 1
        return ticks


@dataclass(frozen=True)
class SigmaDelta(Neuron):
    """Lava's sigma-delta ReLU neuron, which sends the changes of its activation as graded messages.

    With NetX's default `spike_exp=6`, and in 32 bits:

        sum[t] = sum[t - 1] + a[t]
        d[t] = max(sum[t] + 4096 * bias, 0) - sent
        if |d[t]| >= 4096 * threshold: m[t] = d[t] >> 6, and then sent += d[t]

    A message of 4096 is SLAYER's 1.0. The bits that the shift drops are lost for good, so the next layer's
    sums drift unless every d is a multiple of 64. Nothing decays: the neuron is at rest whenever no message
    is on its way to it, and only a restart clears it.

    Attributes:
        threshold: NetX's `vThMant`, which is 64 times SLAYER's threshold.
    """

    netx_types = ("SDNN",)
    layer_types = ("conv",)
    forgets = False
    lava_bias = ("bias", 1 << ACTIVATION_SHIFT)

    threshold: int

    @classmethod
    def from_netx(cls, fields: Mapping[str, Any]) -> "SigmaDelta":
        _refuse_ignored(fields, "weight_exp", "batch-norm exponent")
        if (activation := fields.get("activation", "relu")) != "relu":
            raise ModelError(f"NetX would run its {activation} activation as ReLU; train with ReLU")
        for key in ("sigma_output", "messageBits"):
            if key in fields:
                raise ModelError(f"sigma-delta neurons with {key} are not supported; export without")
        return cls(_shared(fields, "vThMant"))

    def netx_fields(self) -> dict[str, Any]:
        return {"activation": "relu", "vThMant": self.threshold}

    def input_format(self, shape: Shape, input_bits: int) -> MessageFormat:
        return GradedFormat(shape, GRADED_BITS)

    def output_format(self, shape: Shape) -> MessageFormat:
        return GradedFormat(shape, GRADED_BITS)

    def fault(self) -> str | None:
        most = (1 << 31 - ACTIVATION_SHIFT) - 1
        if not is_within(self.threshold, 0, most):
            return f"its threshold {self.threshold} is no integer from 0 to {most}"
        return None

    def chip_fault(self, weight: NDArray[np.int64], bias: NDArray[Any], input_bits: int) -> str | None:
        """Sums and messages depend on the input; `backends.cpu.peaks` measures them."""
        limit = STATE_LIMIT >> ACTIVATION_SHIFT
        if self.threshold >= limit:
            return f"its threshold {self.threshold} is over {limit - 1}, beyond a 24-bit sum"
        if not -limit <= bias.min() <= bias.max() < limit:
            return f"its bias is outside {-limit} to {limit - 1}, beyond a 24-bit sum"
        return None

    def settling_ticks(self, biased: bool) -> int | None:
        return 1


NEURONS: dict[str, type[Neuron]] = {name: kind for kind in (Cuba, SigmaDelta) for name in kind.netx_types}
