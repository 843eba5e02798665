"""A layer of sigma-delta neurons on the `cpu` back end, in plain NumPy."""

from typing import cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lava_esr.network.layers import Conv, Integers, conv_shape, is_biased
from lava_esr.network.messages import GradedMessages, MessageFormat
from lava_esr.network.neurons import ACTIVATION_SHIFT, STATE_LIMIT, STATE_SHIFT, SigmaDelta


class CpuSigmaDeltaLayer:
    """See `CpuLayer` and `SigmaDelta`."""

    def __init__(self, conv: Conv, source: MessageFormat, *, threads: int = 1, probe: bool = False) -> None:
        self.shape = conv_shape(conv, source.shape)
        self._conv = conv
        self._threshold = int(cast(SigmaDelta, conv.neuron).threshold) << ACTIVATION_SHIFT
        self._bias = np.array(0 if conv.bias is None else conv.bias, np.int32, ndmin=3) << ACTIVATION_SHIFT
        self._sum = np.zeros(self.shape, np.int32)
        self._sent = np.zeros(self.shape, np.int32)
        self._arriving = np.zeros(source.shape, np.int32)  # the input of the tick before
        self._bias_is_unsent = is_biased(conv)

    def _weighted(self, messages: Integers) -> Integers:
        conv = self._conv
        padded = np.pad(messages, [(0, 0), *((side, side) for side in conv.padding)])
        windows = sliding_window_view(padded, conv.weight.shape[2:], (1, 2))  # type: ignore[call-overload]
        windows = windows[:, :: conv.stride[0], :: conv.stride[1]]
        total = np.tensordot(conv.weight.astype(np.int64), windows, ((1, 2, 3), (0, 3, 4)))
        return ((total + STATE_LIMIT) % (2 * STATE_LIMIT) - STATE_LIMIT).astype(np.int32)

    def run(self, given: GradedMessages) -> GradedMessages:
        out = np.zeros((given.ticks, *self.shape), np.int32)
        for tick, messages in enumerate(given.to_dense()):
            if not self.at_rest:
                self._sum += self._weighted(self._arriving)
                change = np.maximum(self._sum + self._bias, 0) - self._sent
                change[abs(change) < self._threshold] = 0
                self._sent += change
                out[tick] = change >> STATE_SHIFT
            self._arriving = messages
            self._bias_is_unsent = False
        return GradedMessages.from_dense(out)

    @property
    def at_rest(self) -> bool:
        return not (self._bias_is_unsent or self._arriving.any())

    def state(self) -> tuple[Integers, Integers]:
        """The sums without the bias, and the activations that were last sent."""
        return self._sum.copy(), self._sent.copy()
