"""Counts the work that a call does, by running its kernels as Python."""

from collections import Counter
from contextlib import ExitStack
from unittest import mock

from fastnms.cpu.kernels.methods import regions
from fastnms.cpu.kernels.neighbours import sieve, tree
from fastnms.cpu.kernels.shapes import overlap
from fastnms.cpu.lang import LANES
from tests.kernels.support import python_kernels


def _lanes_in(options, box, others):
    return 1 if isinstance(others[0], float) else LANES


# What is counted, in which kernel, and how much one call of that adds.
_COUNTED = [
    ("pairs", overlap, "overlap_of", _lanes_in),
    ("pairs", regions, "overlap_of", _lanes_in),
    ("shapes", overlap, "call_overlap", lambda *_: 1),
    ("nodes", tree, "meets", lambda *_: 1),
    ("words", sieve, "_gap", lambda *_: 1 / 3),
]


def work_of(call):
    """Upright `pairs` and other `shapes` measured, inner `nodes` visited, and `words` sifted."""
    counts = Counter()

    def counting(name, function, amount):
        def counted(*arguments):
            counts[name] += amount(*arguments)
            return function(*arguments)

        return counted

    with python_kernels(), ExitStack() as patches:
        for name, module, kernel, amount in _COUNTED:
            counted = counting(name, getattr(module, kernel), amount)
            patches.enter_context(mock.patch.object(module, kernel, counted))
        call()
    return {name: round(count) for name, count in counts.items()}
