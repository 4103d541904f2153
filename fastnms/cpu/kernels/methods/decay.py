"""The table of decays, compiled."""

from fastnms.cpu.lang import *
from fastnms.rules import Options
from fastnms.rules.decays import DECAYS
from fastnms.rules.formulas import Real

_EXPONENTIAL = sum(1 << bit for bit, decay in enumerate(DECAYS.values()) if decay.exponential)
_loss = formula_table([decay.loss for decay in DECAYS.values()])


@inline
def is_exponential(options: Options) -> bool:
    return bool(_EXPONENTIAL & (1 << options.decay))


@inline
def loss_of(options: Options, overlap: Real) -> Real:
    """Of an overlap from 0 to 1, in its dtype."""
    finite = min(options.inverse_sigma, largest_finite(overlap))  # so that 0 times it is 0
    return _loss(options.decay, (overlap, same_type(finite, overlap)))
