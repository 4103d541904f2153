"""How threads share the groups of one image.

The caller publishes a plan, and every thread draws tickets, each good for a few groups, until
none is left. The caller waits only for tickets that were drawn, so a helper that starts late,
or never, holds nothing up. Each group's result has its own place, whoever computes it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnms.cpu.compiler.jit import inline, kernel
from fastnms.cpu.compiler.spans import Span, fetch_add, part, take, yield_core
from fastnms.cpu.kernels.blocks import BLOCK, Job, blocks_for, load_boxes
from fastnms.cpu.kernels.candidates import rank
from fastnms.cpu.limits import BAD_VALUES

# The board's entries. All start at 0.
_READY, _GROUPS, _TICKETS, _LARGEST, _DRAWN, _DONE, _INVERTED, _BAD, _BOARD = range(9)

_MAX_TICKETS = 256
_PATIENCE = 200_000  # yields, after which a helper gives up waiting for the plan


class Plan(NamedTuple):
    board: Span
    members: Span  # rows, group after group; each group's result overwrites its start
    starts: Span  # by group
    kept: Span  # by group


@inline
def lay_out_plan(count: int, memory: Span) -> tuple[Plan, Span]:
    """It fits in `limits.plan_bytes(count)`."""
    board, memory = take(memory, np.int64, _BOARD)
    members, memory = take(memory, np.uint32, count)
    starts, memory = take(memory, np.uint32, count + 1)
    kept, memory = take(memory, np.uint32, count)
    return Plan(board, members, starts, kept), memory


@inline
def _size(plan: Plan, group: int) -> int:
    return plan.starts[group + 1] - plan.starts[group]


@inline
def publish(plan: Plan, groups: int, shared: bool) -> None:
    board = plan.board
    largest = 0
    if shared:
        for group in range(groups):
            largest = group if _size(plan, group) > _size(plan, largest) else largest
    board[_GROUPS], board[_LARGEST] = groups, largest
    board[_TICKETS] = min(groups, _MAX_TICKETS if shared else 1)
    board[_DRAWN] = board[_DONE] = board[_INVERTED] = board[_BAD] = 0
    fetch_add(board, _READY, 1)


@inline
def await_plan(plan: Plan) -> int:
    """For a helper: the size of the largest group, or 0 if there is nothing to do."""
    for _ in range(_PATIENCE):
        if fetch_add(plan.board, _READY, 0):
            return _size(plan, plan.board[_LARGEST]) if plan.board[_GROUPS] else 0
        yield_core()
    return 0


@inline
def await_results(plan: Plan) -> int:
    """For the caller: how many boxes were inverted, or BAD_VALUES."""
    while fetch_add(plan.board, _DONE, 0) < plan.board[_TICKETS]:
        yield_core()
    return BAD_VALUES if plan.board[_BAD] else plan.board[_INVERTED]


def worker(method: Callable[..., int], ranked_from: int) -> Callable[..., None]:
    """The kernel that draws tickets, and runs `method` on their groups.

    A group of `ranked_from` rows or more comes to `method` best first, and any other by row.
    """

    def work(job: Job, plan: Plan, arena: Span) -> None:
        board = plan.board
        groups, tickets = board[_GROUPS], board[_TICKETS]
        per_ticket = (groups + tickets - 1) // max(tickets, 1)
        while True:
            ticket = fetch_add(board, _DRAWN, 1)
            if ticket >= tickets:
                return
            # Start at the largest group: if it came last, the other threads would stand idle.
            first = (ticket + board[_LARGEST] // per_ticket) % tickets * per_ticket
            inverted = 0
            for group in range(first, min(first + per_ticket, groups)):
                rows = part(plan.members, plan.starts[group], plan.starts[group + 1])
                if len(rows) >= ranked_from:
                    rank(job.scores, rows, arena)
                fields, rest = take(arena, job.scores, blocks_for(len(rows)) * BLOCK)
                found = load_boxes(job.boxes, job.frames, rows, fields, job.rule)
                if found == BAD_VALUES:
                    fetch_add(board, _BAD, 1)
                    break
                inverted += found
                plan.kept[group] = method(job, rows, fields, rest)
            fetch_add(board, _INVERTED, inverted)
            fetch_add(board, _DONE, 1)

    work.__qualname__ = f"work_{method.__name__}"  # symbols are made from it
    return kernel(work)
