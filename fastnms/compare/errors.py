"""Puts the place of a fault in front of its cause."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Raise what bad input causes as a `ValueError` that starts with `subject`."""
    try:
        yield
    except OSError as error:
        raise ValueError(f"{subject}: {error.strerror or error}") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{subject}: {error}") from error
