"""Finds the images of a table that circles wrote. A row's label follows its image's content, never a like name."""

import itertools
import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from circles.datasets.names import is_image
from circles.storage.files import mark_as_own, read_json, write_json
from circles.storage.fingerprint import content_digests, walk
from circles.storage.hashing import digest
from circles.storage.outputs import content_key

KNOWN_FOLDERS = "v1/reviewed-folders"  # within the cache
MOST_LISTED = 200_000  # files below each folder, in the search for a moved image
MOST_READ = 50_000  # images, in the search for a renamed one


def remember_folder(folder: Path, cache: Path) -> None:
    """Notes where labelled images lie. A table holds no absolute path that the user did not give."""
    name = os.fsencode(folder).hex()
    if not (entry := cache / KNOWN_FOLDERS / f"{digest(name)}.json").exists():
        mark_as_own(cache)
        write_json(entry, {"folder": name})


class ContentFinder:
    """Looks below the table's folder, the working folder and the folders that `remember_folder` noted."""

    def __init__(self, table: Path, cache: Path) -> None:
        self._table, self._cache = table, cache

    def image(self, name: str, content: str) -> str | None:
        """The absolute path of a file with this content: the one at `name` if that fits, or else a moved one."""
        at_name = (os.path.abspath(os.path.join(folder, name)) for folder in self._folders)
        for file in filter(os.path.isfile, at_name):
            if _has_content(file, content):
                return file
        namesakes = (file for file in self._by_name.get(os.path.basename(name), ()) if _has_content(file, content))
        return next(namesakes, None) or self._by_content.get(content)

    @cached_property
    def _folders(self) -> list[str]:
        entries = sorted((self._cache / KNOWN_FOLDERS).glob("*.json"))
        known = (os.fsdecode(bytes.fromhex(read_json(entry)["folder"])) for entry in entries)
        return list(dict.fromkeys(map(os.path.abspath, [str(self._table.parent), ".", *known])))

    @cached_property
    def _images(self) -> list[str]:
        """Those of the deepest folders first, which are the likeliest to be the user's photos."""
        listed = (
            os.path.join(folder, file)
            for folder in sorted(self._folders, key=lambda folder: -folder.count(os.sep))
            for file in itertools.islice(walk(folder, lenient=True), MOST_LISTED)
        )
        return [file for file in dict.fromkeys(listed) if is_image(file) and os.path.isfile(file)]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for file in self._images:
            files[os.path.basename(file)].append(file)
        return files

    @cached_property
    def _by_content(self) -> dict[str, str]:
        files = self._images[:MOST_READ][::-1]
        return dict(zip(content_digests(files, self._cache), files, strict=True))


def _has_content(file: str, content: str) -> bool:
    """The review pages of earlier releases saved a `content_key`."""
    (now,) = content_digests([file], None)
    return now == content or (now != "unreadable" and content_key(Path(file)) == content)
