"""Read single and half precision as the decimals that they print.

The float32 that prints as 0.1 is 0.10000000149 when it is merely widened, and would then exceed the 0.1 of a formula.
"""

from fractions import Fraction

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats

_BLOCK = 2**14  # values at a time, so that the work stays in the processor's cache
_DIGITS = (6, 7, 8, 9)  # a float32 keeps any decimal of 6 digits, and 9 tell any two apart
_EXACT_WHOLE = 2**24  # smaller whole numbers print as they are
_FRACTION_BITS = 2**23 - 1
_LOWEST_POWER = -50


def _powers_of_ten() -> tuple[Floats, Floats]:
    """Each power as a head of 23 bits, whose product with 9 digits is exact, and the remainder."""
    powers = [Fraction(10) ** exponent for exponent in range(_LOWEST_POWER, -_LOWEST_POWER)]
    fractions, exponents = np.frexp([float(power) for power in powers])
    heads = np.ldexp(np.floor(fractions * 2**23), exponents - 23)
    return heads, np.array([float(power - Fraction(head)) for power, head in zip(powers, heads, strict=True)])


_HEADS, _TAILS = _powers_of_ten()


def is_narrow(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype.itemsize < 8


def as_printed(values: np.ndarray) -> Floats:
    """float16 or float32 of any shape as float64, each the shortest decimal that rounds to it."""
    if values.dtype.itemsize == 2:
        return _by_printing(values.ravel()).reshape(values.shape)
    flat = values.astype(np.float32, copy=False).ravel()
    wide = np.empty(len(flat))
    with np.errstate(all="ignore"):  # a decimal that is tried may overflow
        for start in range(0, len(flat), _BLOCK):
            wide[start : start + _BLOCK] = _by_rounding(flat[start : start + _BLOCK])
    return wide.reshape(values.shape)


def _by_printing(values: np.ndarray) -> Floats:
    """For few distinct values."""
    codes, bits = pd.factorize(values.view(f"u{values.dtype.itemsize}"))
    return np.array([float(np.format_float_scientific(value)) for value in bits.view(values.dtype)])[codes]


def _by_rounding(values: np.ndarray) -> Floats:
    """Round to more and more digits, until the decimal gives the float32 back."""
    wide = values.astype(np.float64)
    size = np.abs(values)
    is_open = np.isfinite(values) & ((size >= _EXACT_WHOLE) | (values != np.rint(values)))
    # Powers of two have neighbours at unequal distances, and the tiniest numbers have fewer digits.
    is_odd = is_open & ((values.view(np.uint32) & _FRACTION_BITS == 0) | (size < np.finfo(np.float32).tiny))
    if is_odd.any():
        wide[is_odd] = _by_printing(values[is_odd])
    places = np.flatnonzero(is_open & ~is_odd)
    x = wide[places]
    leading = np.floor(np.log10(np.abs(x))).astype(np.intp)
    for digits in _DIGITS:
        last = leading - (digits - 1)  # the power of ten of the last digit
        inverse = -last - _LOWEST_POWER
        count = np.rint(x * (_HEADS[inverse] + _TAILS[inverse]))
        decimal = count * _HEADS[last - _LOWEST_POWER] + count * _TAILS[last - _LOWEST_POWER]
        wide[places] = decimal
        missed = np.flatnonzero(decimal.astype(np.float32) != x)
        places = places[missed]
        x = x[missed]
        leading = leading[missed]
    return wide
