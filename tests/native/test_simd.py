import numba
import numpy as np
import pytest

from lava_esr.native import simd


@pytest.mark.parametrize("list_bits", [simd._list_bits_by_fours, simd._list_bits_by_vector])
def test_set_bits_are_listed_in_order_at_any_density(list_bits):
    if list_bits is simd._list_bits_by_vector and not simd.COMPRESSES:
        pytest.skip("needs AVX-512 VBMI2")

    @numba.njit
    def listed(words, places):
        count = 0
        for index, word in enumerate(words):
            count = list_bits(word, 64 * index, places, count)
        return count

    bits = np.random.default_rng(0).random((500, 64)) < np.linspace(-0.1, 1.1, 500)[:, None]
    places = np.full(bits.sum() + 2 * simd.LIST_SLACK, -1, np.int32)
    count = listed(np.packbits(bits, bitorder="little").view(np.int64), places)
    np.testing.assert_array_equal(places[:count], np.flatnonzero(bits))
    assert (places[count + simd.LIST_SLACK :] == -1).all()
