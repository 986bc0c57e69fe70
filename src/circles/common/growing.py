"""Arrays that take more rows without being copied, so that one more example costs the same in a pool of any size."""

import weakref
from collections.abc import Callable, Sequence

import numpy as np

SPARE_SHARE, SPARE_ROWS = 0.25, 256  # Spare rows take no memory until they are written.
_rows_in_use: dict[int, int] = {}  # by the id of each buffer that `filled_by` made


def with_room(rows: np.ndarray) -> np.ndarray:
    """The same rows, at the start of a larger buffer."""
    if _buffer_of(rows) is not None:
        return rows
    return _in_new_buffer(rows, rows[:0])


def appended(rows: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Like `np.concatenate`, and no existing array changes. It copies `rows` only if their buffer has no room."""
    buffer, size, total = _buffer_of(rows), len(rows), len(rows) + len(more)
    if buffer is not None and total <= len(buffer) and more.dtype == buffer.dtype:
        if _rows_in_use[id(buffer)] == size:
            buffer[size:total], _rows_in_use[id(buffer)] = more, total
        # Several holders of one array each append the same rows.
        if _rows_in_use[id(buffer)] >= total and np.array_equal(buffer[size:total], more):
            return _first_rows(buffer, total)
    return _in_new_buffer(rows, more)


def _buffer_of(rows: np.ndarray) -> np.ndarray | None:
    buffer = rows.base
    if not isinstance(buffer, np.ndarray) or id(buffer) not in _rows_in_use:
        return None
    start = buffer[: len(rows)]
    is_start = (rows.ctypes.data, rows.shape, rows.strides) == (start.ctypes.data, start.shape, start.strides)
    return buffer if is_start else None


def filled_by(fill: Callable[[np.ndarray], object], shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """A new array with room, which `fill` writes in place."""
    count = shape[0]
    buffer = np.empty((count + max(SPARE_ROWS, int(SPARE_SHARE * count)), *shape[1:]), dtype)
    fill(buffer[:count])
    _rows_in_use[id(buffer)] = count
    weakref.finalize(buffer, _rows_in_use.pop, id(buffer))
    return _first_rows(buffer, count)


def _in_new_buffer(rows: np.ndarray, more: np.ndarray) -> np.ndarray:
    shape = len(rows) + len(more), *rows.shape[1:]
    return filled_by(lambda target: np.concatenate([rows, more], out=target), shape, np.result_type(rows, more))


def _first_rows(buffer: np.ndarray, count: int) -> np.ndarray:
    rows = buffer[:count]
    rows.flags.writeable = False  # other arrays share these rows
    return rows
