"""No wrong dtype or layout reaches the entry points, which check neither, JIT or exported."""

import numpy as np
import pytest
from numba import float32

from fastnms.cpu.loader import Variants
from tests.deploy.checked_entries import fits
from tests.deploy.processes import python

RIGHT = np.zeros((4, 4), np.float32)


def test_odd_input_arrives_as_each_signature_says():
    python("-m", "pytest", "-p", "tests.deploy.checked_entries", "tests/contract/test_input.py")


@pytest.mark.parametrize("wrong", [RIGHT.view("i4"), RIGHT.view(">f4"), RIGHT[0], RIGHT.T, None])
def test_the_check_would_notice(wrong):
    assert fits(RIGHT, float32[:, ::1])
    assert not fits(wrong, float32[:, ::1])


@pytest.mark.parametrize("dtype", ["f2", ">f4", "i4", "i8", "c8"])
def test_there_is_no_entry_for_another_dtype(dtype):
    with pytest.raises(TypeError, match="float32 or float64"):
        Variants("any")[np.dtype(dtype)]
