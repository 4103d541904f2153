"""Notices that torch is recording a call, and not running it. torch is not imported for that.

Each public function asks first, and hands a recorded call to `operators.py`. NumPy calls are
spared the question by `boxes.__class__ is not ndarray`. Unlike `type(boxes)`, that also lets
through the stand-in that torch.compile makes for a NumPy array.
"""

from sys import modules
from types import ModuleType

import numpy as np

from fastnms.interop.tracing import is_tracing


def is_recording() -> bool:
    """Under `torch.compile`, or where `is_tracing`."""
    torch = modules.get("torch")
    if torch is None:
        return False
    try:
        # torch.compile runs a function as it is if it sees no tensor there and no use of NumPy,
        # as with `Quantized` arguments, yet traces what that calls. `np` makes it look in here.
        if torch.compiler.is_dynamo_compiling():
            return np is not None
    except AttributeError:  # a torch that is too old to say
        pass
    return is_tracing()


def operators() -> ModuleType:
    """torch.compile really runs an import that it meets, and so the operators get registered."""
    from fastnms.facade import operators

    return operators
