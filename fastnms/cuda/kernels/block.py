"""What the threads of a block work out together. All of them must make each call.

They work on a `board`: `cuda.shared.array(BOARD, np.int64)`. The kernel declares it, since
numba-cuda cannot link a shared array that is declared two calls deep.
"""

from typing import Any

from numba import cuda

from fastnms.cuda.sizes import THREADS, WORD

device = cuda.jit(device=True)

# Both reductions go in two levels, teams of WORD threads and then the teams, to save barriers.
_TEAMS = THREADS // WORD
BOARD = (THREADS + _TEAMS, 2)  # a line for each thread, and then one for each team


@device
def count_votes(vote: bool) -> int:
    """How many threads vote yes. It is also a barrier."""
    return cuda.syncthreads_count(1 if vote else 0)


@device
def running_sum(board: Any, value: int) -> tuple[int, int]:
    """The sum of the lower threads' values, and that of all."""
    thread = cuda.threadIdx.x
    board[thread, 0] = value
    cuda.syncthreads()
    before = 0
    for other in range(thread - thread % WORD, thread):
        before += board[other, 0]
    if thread % WORD == WORD - 1:
        board[THREADS + thread // WORD, 0] = before + value
    cuda.syncthreads()
    total = 0
    for team in range(_TEAMS):
        total += board[THREADS + team, 0]
        if team < thread // WORD:
            before += board[THREADS + team, 0]
    return before, total


@device
def least(board: Any, pair: tuple[int, int]) -> tuple[int, int]:
    """The least of the threads' pairs."""
    thread = cuda.threadIdx.x
    board[thread, 0], board[thread, 1] = pair
    cuda.syncthreads()
    if thread < _TEAMS:
        line = THREADS + thread
        board[line, 0], board[line, 1] = _least_of(board, thread, THREADS, _TEAMS)
    cuda.syncthreads()
    return _least_of(board, THREADS, THREADS + _TEAMS, 1)


@device
def _least_of(board: Any, start: int, stop: int, step: int) -> tuple[int, int]:
    best = board[start, 0], board[start, 1]
    for line in range(start + step, stop, step):
        pair = board[line, 0], board[line, 1]
        if pair < best:
            best = pair
    return best
