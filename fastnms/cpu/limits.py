"""Sizes and result codes that the kernels and their Python callers both need."""

BAD_VALUES = -1
NO_MEMORY = -2
NO_ROOM = -3  # the output arrays are too short

BOARD_BYTES = 128  # the start of a shared plan, which its owner clears


def plan_bytes(count: int) -> int:
    """Room for the plan of an image with `count` boxes."""
    return 12 * count + 512


def first_shortlist(max_output: int) -> int:
    """How many of the best boxes usually yield `max_output` results."""
    return 12 * max_output + 64


def is_short(shortlist: int, count: int) -> bool:
    """Whether a short list saves more than choosing it costs."""
    return 4 * shortlist < 3 * count
