"""Values that NumPy takes for Python objects: each is read, or named with what to do."""

from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_equal

import fastnms
from tests import scenes

BOXES, SCORES, LABELS = scenes.make(50, "whole_pixels", labels="few", dtype=np.float64)


def assert_read(boxes, scores, labels):
    found = fastnms.nms_many([boxes], [scores], labels=[labels])
    assert_equal(found, fastnms.nms_many([BOXES], [SCORES], labels=[LABELS]))


@pytest.fixture
def frame():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(BOXES).assign(score=SCORES, label=LABELS).convert_dtypes()
    assert np.asarray(table).dtype == object
    return table


def test_nullable_frames(frame):
    assert_read(frame[[0, 1, 2, 3]], frame["score"], frame[["label"]])
    assert fastnms.nms(frame[[0, 1, 2, 3]][:0], frame["score"][:0]).shape == (0,)


def test_a_column_of_names(frame):
    with pytest.raises(TypeError, match=r"^labels .* pandas.Series with '.*np\.unique"):
        fastnms.nms(BOXES, SCORES, labels=frame["label"].astype(str))


def test_a_missing_value_is_named(frame):
    frame.loc[7, 2] = None
    with pytest.raises(TypeError, match=r"^boxes .* pandas.DataFrame with <NA>.* row 7\. .*drop"):
        fastnms.nms(frame[[0, 1, 2, 3]], SCORES)


def test_arrays_of_objects_keep_large_labels_apart():
    boxes, scores = BOXES[[0, 0]].astype(object), [0.9, 0.8]
    assert len(fastnms.nms(boxes, scores, labels=np.array([2**60, 2**60 + 1], object))) == 2
    with pytest.raises(ValueError, match="all integers"):
        fastnms.nms(boxes, scores, labels=np.array([2**60 + 1, 2.0**60], object))


@pytest.mark.parametrize("kind", [list, np.array, lambda names: np.array(names, object)])
def test_names_as_labels(kind):
    with pytest.raises(TypeError, match=r"^labels .*'cat', of type str, in row 0.*np\.unique"):
        fastnms.nms(BOXES[:2], SCORES[:2], labels=kind(["cat", "dog"]))


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([0.9, None], "list with None, of type NoneType, in row 1"),
        ([0.9, "0.8"], "list with '0.8', of type str, in row 1"),
        ([Decimal(1), 0.5], r"Decimal\('1'\), of type decimal.Decimal, in row 0"),
        ([2**70, 0.5], "of type int, in row 0. .* 64-bit"),
        (np.array([0.9, [0.8]], object), r"with \[0.8\], of type list, in row 1"),
        (np.array([], str), "dtype <U1"),
        (iter([0.9, 0.8]), "type list_iterator. Convert it to a NumPy array"),
        ({"a": 0.9}, "type dict. Convert"),
    ],
)
def test_other_values_are_named(scores, message):
    with pytest.raises(TypeError, match=f"^scores must hold real numbers, got .*{message}"):
        fastnms.nms(BOXES[:2], scores)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack():
    assert_read(*map(OnlyDlpack, (BOXES, SCORES, LABELS)))
    with pytest.raises(TypeError, match=r"read scores, of type tests.OnlyDlpack.* Copy it"):
        fastnms.nms(BOXES, OnlyDlpack(SCORES.astype(">f8")))


def test_openvino_tensors():
    openvino = pytest.importorskip("openvino")
    assert_read(*map(openvino.Tensor, (BOXES, SCORES, LABELS)))
    with pytest.raises(TypeError, match=r"type openvino\.Tensor\. Convert"):
        fastnms.nms(BOXES, openvino.Tensor(openvino.Type.bf16, [50]))
    steps = np.arange(50, dtype=np.int8)
    for values in openvino.Tensor(steps), OnlyDlpack(steps):
        assert_equal(np.asarray(fastnms.Quantized(values, 0.5)), steps / 2)
