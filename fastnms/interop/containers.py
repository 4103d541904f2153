"""Values that NumPy takes for Python objects: the numbers in them, or what to tell the caller."""

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from fastnms.rules import HostArray


def type_name(value: object) -> str:
    """With its package, as in `pandas.DataFrame`."""
    package, name = type(value).__module__.partition(".")[0], type(value).__name__
    return name if package == "builtins" else f"{package}.{name}"


def unwrapped(name: str, value: Any, array: HostArray) -> HostArray:
    """`array` is `np.asarray(value)`. If it holds objects, try the one call that suits `value`."""
    if array.dtype.kind != "O":
        return array
    if array.ndim:  # as from pandas' nullable columns
        with suppress(ValueError):  # its rows differ in length
            return np.array(array.tolist()) if array.size else array.astype(float)
        return array
    openvino = sys.modules.get("openvino")
    if openvino is not None and isinstance(value, openvino.Tensor):
        # For a type that NumPy lacks, such as bfloat16, `data` has the bits under another one.
        return value.data if openvino.Type(value.data.dtype) == value.element_type else array
    try:
        return np.from_dlpack(value) if hasattr(value, "__dlpack__") else array
    except (BufferError, RuntimeError) as error:
        raise TypeError(
            f"NumPy cannot read {name}, of type {type_name(value)} ({error}). "
            "Copy it to the CPU as a NumPy array"
        ) from error


def describe(name: str, value: object, array: HostArray) -> str:
    """What came in place of numbers, and what to do."""
    if array.dtype.kind not in "OSUT" or not array.size:
        return f"dtype {array.dtype}"
    if array.ndim:
        # From the value itself, since numbers among strings have become strings in the array.
        for (row, *_), item in np.ndenumerate(np.asarray(value, object)):
            if not _is_number(item):
                what = f"{type_name(value)} with {item!r}, of type {type_name(item)}, in row {row}"
                return f"{what}. {_advice(name, item)}"
    return f"a value of type {type_name(value)}. Convert it to a NumPy array of numbers"


def _is_number(item: object) -> bool:
    return np.isscalar(item) and np.asarray(item).dtype.kind in "fiub"


def _advice(name: str, item: object) -> str:
    if isinstance(item, str | bytes) and name.startswith(("labels", "idxs")):
        return "Number the names first, as np.unique(..., return_inverse=True) does"
    return "Convert such values to floats or 64-bit integers, or drop their rows"
