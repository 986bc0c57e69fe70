"""An append-only store of bytes by key, for many writers on NFS: no lock and no database.

Each writer has files of its own: `NAME.data` holds the values, `NAME.index` a fixed-size entry for each, and
`NAME.json` the writer's provenance. Opening reads the entries alone, so it stays quick with millions of values.
"""

import logging
import os
import platform
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from circles.errors import CirclesError
from circles.storage import provenance
from circles.storage.files import mark_as_own, read_json, write_json
from circles.storage.hashing import digest

log = logging.getLogger("circles")
ENTRY = np.dtype([("high", ">u8"), ("low", ">u8"), ("offset", "<u8"), ("length", "<u4"), ("checksum", "<u4")])


def folder_of(root: Path, kind: str, identity: object) -> Path:
    return root / "v1" / kind / digest(identity)


class Cache:
    """The values of one `kind`, made by one `identity`. Keys come from `hashing.digest`."""

    def __init__(self, root: Path, kind: str, identity: object) -> None:
        self.root = root
        # If set, many short-lived writers take turns at one set of files, instead of each making its own.
        self.continues_files = False
        self.folder = folder_of(root, kind, identity)
        self._files = sorted(self.folder.glob("*.index"))  # oldest first, so that all readers agree on a value
        indexes = [_read_entries(file) for file in self._files]
        self._files = [file.with_suffix(".data") for file in self._files]
        self._entries = np.concatenate(indexes, dtype=ENTRY) if indexes else np.empty(0, ENTRY)
        self._ends = np.cumsum([len(index) for index in indexes])
        high = self._entries["high"].astype(np.uint64)
        self._order = np.argsort(high)
        self._sorted_high = high[self._order]
        self._written: dict[str, tuple[Path, int, int, int]] = {}
        self._data_file = self._new_name()
        self._warned = False
        self._used: set[Path] = set()
        self._served = ""
        self._data_files_by_model: dict[str, Path] = {}  # A router may name another model in each reply.

    def served_by(self, model: str) -> None:
        """Note that the next values come from this model, as the server names it. An empty name means unknown."""
        if model != self._served:
            self._data_files_by_model[self._served] = self._data_file
            self._served, self._data_file = model, self._data_files_by_model.get(model) or self._new_name()

    def served_models(self) -> set[str]:
        """The models that servers named for any writer's values, including values added since the cache was opened."""
        names = set()
        for file in self.folder.glob("*.json"):
            with suppress(CirclesError):
                names.add(read_json(file).get("served", ""))
        return names - {""}

    def get(self, key: str) -> bytes | None:
        return self.get_many([key]).get(key)

    def get_many(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Each file is opened once. If a record is damaged, the key's next record is tried."""
        values: dict[str, bytes] = {}
        places = self._places(list(dict.fromkeys(keys)))
        waiting = [key for key in places if places[key]]
        while waiting:
            by_file = defaultdict(list)
            for key in waiting:
                file, *span = places[key].pop(0)
                by_file[file].append((key, *span))
            for file, records in by_file.items():
                values |= self._read(file, records)
            waiting = [key for key in waiting if key not in values and places[key]]
        return {key: values[key] for key in places if key in values}

    def _read(self, file: Path, records: list[Any]) -> dict[str, bytes]:
        values = {}
        with suppress(FileNotFoundError), file.open("rb", buffering=0) as data:
            size = data.seek(0, 2)
            for key, offset, length, checksum in records:
                value = os.pread(data.fileno(), length, offset) if offset + length <= size else b""
                if zlib.crc32(value, zlib.crc32(bytes.fromhex(key))) == checksum:
                    values[key] = value
        if values:
            self._used.add(file)
        if len(values) < len(records) and not self._warned:
            self._warned = True
            log.warning("Skipping damaged records in %s; they are computed again.", file)
        return values

    def put(self, key: str, value: bytes) -> None:
        """The value is with the operating system on return, so killing the process loses nothing."""
        self.put_many({key: value})

    def put_many(self, values: dict[str, bytes]) -> None:
        if values:
            with self._idle_file() if self.continues_files else nullcontext():
                self._write(values)

    @contextmanager
    def _idle_file(self) -> Iterator[None]:
        """Takes over a file of the same origin that nobody is writing. Only one writer can delete its mark."""
        suffix = f".idle-{digest(self._origin(), platform.node(), str(self.folder))[:12]}"  # not in a copied cache
        self._data_file = self._new_name()
        for mark in self.folder.glob(f"*{suffix}"):
            with suppress(OSError):
                if os.access(mark.with_suffix(".data"), os.W_OK):
                    mark.unlink()
                    self._used.add(file := mark.with_suffix(".data"))
                    self._data_file = file
                    break
        yield
        self._data_file.with_suffix(suffix).touch()  # never after a failed write, which may have left half an entry

    def _origin(self) -> dict[str, Any]:
        return provenance.current() | ({"served": self._served} if self._served else {})

    def _write(self, values: dict[str, bytes]) -> None:
        if self._data_file not in self._used:
            mark_as_own(self.root)
            write_json(self._data_file.with_suffix(".json"), self._origin())
            self._used.add(self._data_file)
        spans = {}
        try:
            offset = _append(self._data_file, b"".join(values.values()))
            for key, value in values.items():
                spans[key] = (offset, len(value), zlib.crc32(bytes.fromhex(key) + value))
                offset += len(value)
            entries = np.array([(int(key[:16], 16), int(key[16:], 16), *span) for key, span in spans.items()], ENTRY)
            _append(self._data_file.with_suffix(".index"), entries.tobytes())
        except OSError as error:
            error.filename = str(self._data_file)
            self._data_file = self._new_name()  # A partly written entry would misalign all later entries.
            raise
        self._written |= {key: (self._data_file, *span) for key, span in spans.items()}

    def origins(self) -> list[dict[str, Any]]:
        """The software and devices that made the values read or written so far."""
        origins = []
        for file in sorted(self._used):
            try:
                origins.append(read_json(file.with_suffix(".json")))
            except CirclesError:
                origins.append({"device": "unknown", "packages": {}})
        return origins

    def forget_origins(self) -> None:
        self._used.clear()

    def _new_name(self) -> Path:
        return self.folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.data"

    def _places(self, keys: list[str]) -> dict[str, list[tuple[Path, int, int, int]]]:
        """Where each key's records lie, oldest first."""
        high = np.array([int(key[:16], 16) for key in keys], np.uint64)
        first, last = (self._sorted_high.searchsorted(high, side).tolist() for side in ("left", "right"))
        hits = [(key, index) for key, start, end in zip(keys, first, last, strict=True) for index in range(start, end)]
        positions = self._order[[index for _, index in hits]]
        entries, files = self._entries[positions].tolist(), self._ends.searchsorted(positions, "right").tolist()
        places: dict[str, list[tuple[Path, int, int, int]]] = {key: [] for key in keys}
        for hit in np.argsort(positions).tolist():
            key, (_, low, offset, length, checksum) = hits[hit][0], entries[hit]
            if low == int(key[16:], 16):
                places[key].append((self._files[files[hit]], offset, length, checksum))
        return places | {key: [self._written[key]] for key in keys if key in self._written}


def _read_entries(file: Path) -> np.ndarray:
    data = file.read_bytes()
    return np.frombuffer(data, ENTRY, count=len(data) // ENTRY.itemsize)


def _append(file: Path, data: bytes) -> int:
    with file.open("ab") as end:
        offset = end.tell()
        end.write(data)
    return offset
