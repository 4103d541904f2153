"""What the threads of a block work out together. All of them must make each call."""

from typing import Any

import numpy as np
from numba import cuda

from fastnms.cuda.sizes import THREADS, WORD

device = cuda.jit(device=True)

# Both reductions go in two levels, teams of WORD threads and then the teams, to save barriers.
TEAMS = THREADS // WORD


@device
def count_votes(vote: bool) -> int:
    """How many threads vote yes. It is also a barrier."""
    return cuda.syncthreads_count(1 if vote else 0)


@device
def running_sum(value: int) -> tuple[int, int]:
    """The sum of the lower threads' values, and that of all."""
    values = cuda.shared.array(THREADS, np.int64)
    sums = cuda.shared.array(TEAMS, np.int64)
    thread = cuda.threadIdx.x
    values[thread] = value
    cuda.syncthreads()
    before = 0
    for other in range(thread - thread % WORD, thread):
        before += values[other]
    if thread % WORD == WORD - 1:
        sums[thread // WORD] = before + value
    cuda.syncthreads()
    total = 0
    for team in range(TEAMS):
        total += sums[team]
        if team < thread // WORD:
            before += sums[team]
    return before, total


@device
def least(pair: tuple[int, int]) -> Any:
    """The least of the threads' pairs."""
    pairs = cuda.shared.array((THREADS, 2), np.int64)
    winners = cuda.shared.array((TEAMS, 2), np.int64)
    thread = cuda.threadIdx.x
    pairs[thread, 0], pairs[thread, 1] = pair
    cuda.syncthreads()
    if thread < TEAMS:
        winners[thread, 0], winners[thread, 1] = _least_of(pairs, thread, THREADS, TEAMS)
    cuda.syncthreads()
    return _least_of(winners, 0, TEAMS, 1)


@device
def _least_of(pairs: Any, start: int, stop: int, step: int) -> Any:
    best = pairs[start, 0], pairs[start, 1]
    for other in range(start + step, stop, step):
        pair = pairs[other, 0], pairs[other, 1]
        if pair < best:
            best = pair
    return best
