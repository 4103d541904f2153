"""Why a call on a GPU gives no result."""

_REMEDY = (
    'It takes an NVIDIA GPU, its driver and, in a clone of fastnms, pip install ".[cu13]" '
    '(or ".[cu12]" for CUDA 12).'
)


class Declined(Exception):
    """The target will not run a call, which the CPU can. The one argument says why."""


class Unavailable(Declined, RuntimeError):
    def __str__(self) -> str:
        return f'{self.args[0]}. {_REMEDY} To do without, pass device="cpu".'


class Unsupported(Declined, ValueError):
    def __str__(self) -> str:
        return f'{self.args[0]}: pass device="cpu"'


class TooLong(Declined):
    """One launch could outlast a display's watchdog, which would reset the GPU."""


class BadValues(Exception):
    """A kernel met a value that it must refuse. The target then gives None."""
