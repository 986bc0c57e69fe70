"""Small operations on arrays."""

import numpy as np
from numpy.typing import ArrayLike

from circles.errors import CirclesError


def unit_rows(values: ArrayLike, name: str) -> np.ndarray:
    rows = np.asarray(values, dtype=np.float32)
    if rows.ndim != 2:
        raise CirclesError(f"`{name}` must have the shape (n, d), not {rows.shape}.")
    lengths = np.sqrt(np.einsum("nd,nd->n", rows, rows))
    if (unusable := np.flatnonzero(~np.isfinite(lengths) | (lengths == 0))).size:
        raise CirclesError(f"Row {unusable[0]} of `{name}` is zero or not finite.")
    lengths[np.abs(lengths - 1) < 1e-5] = 1
    return rows if (lengths == 1).all() else rows / lengths[:, None]  # unit rows are not copied


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """At most that many of the rows, at equal steps."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]
