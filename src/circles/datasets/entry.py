"""An entry of `datasets`."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from circles import limits
from circles.common.presets import presets, with_preset
from circles.common.settings_model import Count, Fraction, Name, Strict, listed, no_booleans
from circles.datasets.groups import NO_GROUPS, checked_pattern
from circles.datasets.items import Task
from circles.findings import Finding

Order = Literal["best-first", "best-last", "shuffled"]
Text = Annotated[str, Field(min_length=1, max_length=limits.TEXT_CHARACTERS)]


def _names_alone(given: Any) -> Any:
    return dict.fromkeys(map(str, given)) if isinstance(given, list) else given


def _known_encoding(name: str) -> str:
    try:
        b"abcd".decode(name, "ignore")
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding '{name:.50}'. Give a name such as gbk, shift_jis or cp1251.") from None
    return name


def _rising(values: tuple[float, float]) -> tuple[float, float]:
    if values[0] >= values[1]:
        raise ValueError("give the value of black and then the higher one of white, as in [0, 4095].")
    return values


class Columns(Strict):
    """The names that a table gives its columns, where they are not the usual ones."""

    image: str | None = None
    label: str | None = None
    question: str | None = None
    answers: str | None = None
    choices: str | Annotated[list[str], Field(min_length=2)] | None = None  # one column, or one per option
    split: str | None = None
    id: str | None = None
    hint: str | None = None
    group: Text | None = None  # rows with one value are not independent
    attributes: Annotated[list[Text], BeforeValidator(listed)] = []  # one column for each attribute
    by: Annotated[list[Text], BeforeValidator(listed)] = []  # further columns that a report or an export may hold

    def by_role(self) -> dict[str, list[str]]:
        """The columns that have one role alone. Those of `group` and `by` may have another too."""
        named = {role: name for role, name in self if name and role not in ("group", "by")}
        return {role: [name] if isinstance(name, str) else name for role, name in named.items()}


class DatasetEntry(Strict):
    name: Name
    preset: str | None = None
    root: Path | None = None
    path: Path | None = None
    mirror: Annotated[str, Field(pattern=r"^https?://")] | None = None
    partial: bool = False
    holdout: Fraction | None = None
    folds: Annotated[int, BeforeValidator(no_booleans), Field(ge=2)] | None = None  # every labelled row is a query once
    group: Annotated[Text, AfterValidator(checked_pattern)] | None = None  # captures the group from an image's path
    question: Text | None = None
    columns: Columns = Columns()
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    exclude: Annotated[list[Text], BeforeValidator(listed)] = []  # patterns of files and folders
    decisions: Path | None = None  # the table of `circles audit --review`
    class_depth: Count | None = None  # which level of folders names the classes
    value_range: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None  # black and white in deep images
    pages: Literal["first"] | None = None  # which page to show of a file that has several
    no_label: Annotated[list[Text], BeforeValidator(listed)] = []  # what a table's cells say in place of a label
    index_base: Annotated[int, BeforeValidator(no_booleans), Field(ge=0, le=1)] | None = None  # of the first choice
    accept: Annotated[list[str], BeforeValidator(listed)] = []  # kinds of stop whose plain reading is right
    trust_layout: bool = False  # accepts every kind
    vocabulary: dict[str, Annotated[list[str], Field(min_length=2)]] | None = None
    task: Task | None = None
    shortcut: Text | None = None  # a column that may stand in for the label
    classes: Annotated[dict[Text, Text | None], BeforeValidator(_names_alone)] = {}  # with their descriptions
    order_for: dict[Text, Order] = {}  # by a model's name, where the setting `order` is not set
    # Declared by presets, so that experiments can be planned without the data.
    annotated: bool = False
    queries: Count | None = None

    @classmethod
    def expand(cls, given: Any) -> Any:
        if isinstance(given, str | Path):
            given = {"path": given} if isinstance(given, Path) else {"name": given}
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("path"), str | Path):
            path = Path(given["path"]).absolute()
            annotated = isinstance(columns := given.get("columns"), dict) and bool(columns.get("attributes"))
            return {"name": path.stem if path.is_file() else path.name, "annotated": annotated, **given}
        expanded = with_preset("datasets", given, stands_alone=False)
        if given.get("folds") and "queries" not in given:  # the preset's number is that of its official split
            expanded.pop("queries", None)
        return {key: value for key, value in expanded.items() if key != "source" or key in given}  # it is no setting

    @model_validator(mode="after")
    def _one_location(self) -> Self:
        if self.path and self.path.name == self.preset:
            raise ValueError(
                f"'{self.preset}' is both a preset and a folder here. Write `./{self.preset}` for your folder, or "
                f"`{{name: {self.preset}}}` for the preset."
            )
        if self.path and (self.root or self.preset):
            raise ValueError("give `path` for your own data, or a preset with its `root`, but not both.")
        if self.preset and (self.columns != Columns() or self.task != presets()["datasets"][self.preset]["task"]):
            raise ValueError("`columns` and `task` are for your own data, which you give by `path`.")
        for_own_data = ("encoding", "exclude", "decisions", "class_depth", "no_label", "index_base", "group")
        for key in for_own_data if self.preset else ():
            if getattr(self, key) not in (None, [], NO_GROUPS):
                raise ValueError(f"`{key}` is for your own data, which you give by `path`.")
        if self.folds and self.holdout is not None:
            raise ValueError("`folds` makes every labelled row a query, and `holdout` only some. Remove one of them.")
        if self.group == NO_GROUPS and self.columns.group:
            raise ValueError("`group: none` contradicts the column under `columns: {group: ...}`. Remove one of them.")
        return self

    def accepts(self, kind: str) -> bool:
        return self.trust_layout or kind in self.accept

    def settle(self, findings: list[Finding]) -> list[Finding]:
        """Each finding once, with a note in place of each stop that this entry accepts."""
        return list(
            dict.fromkeys(finding.accepted() if self.accepts(finding.kind) else finding for finding in findings)
        )

    UNHASHED: ClassVar[set[str]] = {"root", "path", "mirror", "annotated", "queries", "order_for"}

    def identity(self) -> dict[str, Any]:
        """The settings that can change the items. Defaults are left out, so a new setting renames nothing."""
        identity = self.model_dump(mode="json", exclude=self.UNHASHED, exclude_defaults=True)
        if self.decisions:  # like `path`, it may move, and the items' fingerprint covers what it decides
            identity["decisions"] = self.decisions.name
        # A hash ignores the order of a mapping, and the vocabulary's order counts.
        return identity | ({"vocabulary": list(self.vocabulary.items())} if self.vocabulary else {})
