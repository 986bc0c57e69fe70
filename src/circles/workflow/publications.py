"""The files that people read: an experiment's table, its figure, and the report. Like artifacts, they have digests."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from circles.errors import CirclesError
from circles.experiments.grids import view_of
from circles.experiments.view import layout_named
from circles.pipeline import staleness
from circles.pipeline.artifacts import AnyArtifact, results_folder
from circles.pipeline.stages import experiments as lists
from circles.storage.files import read_json, write_json
from circles.storage.hashing import digest
from circles.storage.outputs import content_key

VERSION = 3  # raise it when the same results would give another table, figure or report
TABLE, FIGURE, REPORT = "table", "figure", "report"
FIGURE_SUFFIXES = (".pdf", ".png", ".svg")


@dataclass(frozen=True, eq=False)
class Publication:
    kind: str
    spec: AnyArtifact  # an experiment's list of cells, or the report's contents
    style: str | None  # the user's Matplotlib style file

    @cached_property
    def place(self) -> str:
        return f"published/{self.spec.settings.name}.{self.kind}"

    @cached_property
    def files(self) -> list[Path]:
        if self.kind == REPORT:
            return [results_folder() / "report.html"]
        files = view_of(self.spec.settings).files(self.spec.settings.name)
        return [file for file in files if (file.suffix in FIGURE_SUFFIXES) == (self.kind == FIGURE)]

    @cached_property
    def earlier(self) -> list["Publication"]:
        """The publications whose files its job opens."""
        if self.kind != REPORT:
            return [Publication(TABLE, self.spec, self.style)] if self.kind == FIGURE else []
        parts = [part for part in self.spec.inputs.values() if part.stage is lists.STAGE]
        return [publication for part in parts for publication in publications_of(part, self.style)]

    def reads(self) -> list[AnyArtifact]:
        return self.spec.reads()

    def signature(self) -> str:
        """A hash of all that it is made from."""
        style = content_key(Path(self.style)) if self.style and self.kind == FIGURE else None
        earlier = [content_key(file) for publication in self.earlier for file in publication.files]
        return digest(VERSION, self.spec.name, staleness.input_digests(self.spec), style, earlier)

    def record(self, signature: str) -> None:
        write_json(self._record, {"inputs": signature, "files": self._digests()})

    def matches_its_record(self) -> bool:
        """Whether its files are as they were written, from the inputs that are there now."""
        with suppress(CirclesError, FileNotFoundError, IsADirectoryError):
            return read_json(self._record) == {"inputs": self.signature(), "files": self._digests()}
        return False

    @property
    def _record(self) -> Path:
        return results_folder() / f"{self.place}.json"

    def _digests(self) -> dict[str, str]:
        return {file.name: content_key(file) for file in self.files}


def publications_of(cells: AnyArtifact, style: str | None) -> list[Publication]:
    """An experiment's table, and its figure if it has one."""
    kinds = [TABLE, FIGURE] if layout_named(cells.settings.layout).plot else [TABLE]
    return [Publication(kind, cells, style) for kind in kinds]
