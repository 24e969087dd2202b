import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from runners.ordering import ordered

CLOSE_TOGETHER = st.integers(-50, 50).map(lambda ulps: 1 + ulps * 2.0**-52)


@given(arrays(float, (3, 40), elements=st.floats() | CLOSE_TOGETHER))
def test_any_floats_come_out_as_numpy_sorts_them(rows):
    ascending, order = ordered(rows)
    np.testing.assert_array_equal(ascending, np.sort(rows))
    np.testing.assert_array_equal(rows.take(order), ascending)
    np.testing.assert_array_equal(np.sort(order), np.arange(rows.size).reshape(rows.shape))
