"""Finding NaN and infinity in an array, and saying where they are."""

import numpy as np

from codesign.base.arrays import Array


def not_finite(values: Array, *, allow_infinity: bool = False) -> str | None:
    """Describe the first value that is not finite, as in "NaN at [2, 0]", or return None.

    With `allow_infinity` only NaN counts, since masks and pads hold infinities on purpose.
    """
    if values.dtype.kind != "f":
        return None
    faulty = np.isnan(values) if allow_infinity else ~np.isfinite(values)
    if not faulty.any():
        return None
    index = [int(each) for each in np.unravel_index(faulty.argmax(), values.shape)]
    value = values[*index]
    name = "NaN" if np.isnan(value) else "infinity" if value > 0 else "-infinity"
    return f"{name} at {index}" if index else name
