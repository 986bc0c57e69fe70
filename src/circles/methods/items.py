"""What a method sees of the pool and the queries, and what it returns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from circles.common.arrays import unit_rows
from circles.common.growing import appended
from circles.datasets.items import Task
from circles.datasets.splits import first_of_each
from circles.errors import CirclesError, PoolTooSmall

if TYPE_CHECKING:
    from circles.images.decoding import Picture

T = TypeVar("T")
# "open questions" are question vectors that are computed only for data without classes.
# "changes" are those to every value of an attribute, and "one change" is that to one other value.
Need = Literal["images", "questions", "open questions", "captions", "changes", "one change", "pictures"]
COUNTERFACTUAL_NEEDS: frozenset[Need] = frozenset({"captions", "changes", "one change"})


PER_ITEM = ("ids", "questions", "options", "keys", "copies", "groups", "trusted")


class Example(NamedTuple):
    """One chosen example."""

    index: int  # type: ignore[assignment]  # its row in the pool
    source: str = "similar"  # or counterfactual, or random
    score: float | None = None
    attribute: int | None = None  # for a counterfactual, the number of the caption or change that found it
    shared: bool = False  # a similar example that a caption's search found too


class Change(NamedTuple):
    """An attribute of a query's image, changed to a new value."""

    attribute: str
    old_value: str | None  # None where it was not asked for
    new_value: str
    direction: np.ndarray  # the new value's text vector, minus the old one's or else the mean of the other values'


@dataclass(frozen=True)
class Chosen:
    """A query's examples, and the only classes that its prompt offers."""

    examples: Sequence[Example | int]
    options: Sequence[str] | None = None


@dataclass(frozen=True)
class Verdict:
    """A classifier's answer to one query."""

    prediction: str
    scores: Mapping[str, float] | None = None  # each label's probability
    confidence: float | None = None  # the probability that the prediction is right
    examples: Sequence[int] = ()  # the pool rows that decided it
    ranking: Sequence[str] | None = None  # the classes, likeliest first


@dataclass(frozen=True)
class MarginVerdict(Verdict):
    """A verdict on which a cascade can decide whether to ask the VLM."""

    margin_quantile: float = 0.0  # the share of held-out pool images whose best class had a smaller lead


@dataclass(frozen=True, init=False, eq=False)
class Vectors:
    """Embeddings of images and, optionally, of their questions: each (n, d). Rows are scaled to unit length."""

    image: np.ndarray
    question: np.ndarray | None

    def __init__(self, image: ArrayLike, question: ArrayLike | None = None) -> None:
        object.__setattr__(self, "image", unit_rows(image, "image"))
        object.__setattr__(self, "question", None if question is None else unit_rows(question, "question"))
        if self.question is not None and len(self.question) != len(self.image):
            raise CirclesError(f"There are {len(self.image)} image vectors but {len(self.question)} question vectors.")

    def __len__(self) -> int:
        return len(self.image)


@dataclass
class Features:
    """What a method gets only if it declares the need."""

    image: np.ndarray | None = None
    aligned: np.ndarray | None = None
    question: np.ndarray | None = None
    class_vectors: np.ndarray | None = None
    caption_vectors: np.ndarray | None = None
    captions: Sequence[Sequence[str | None]] | None = None
    attributes: Sequence[Sequence[str | None]] | None = None
    changes: Sequence[Sequence[Change | None]] | None = None
    pictures: Sequence["Picture"] | None = None
    labels: Sequence[str] | None = None
    columns: Sequence[Sequence[tuple[str, str]]] | None = None  # per item, as (name, text)
    verdicts: Sequence[Verdict] | None = None


@dataclass(eq=False)
class Items:
    """The pool, or the queries. Every sequence has one entry per item, and vectors have unit length."""

    ids: Sequence[str]
    features: Features
    questions: Sequence[str] = ()
    options: Sequence[Sequence[str]] = ()  # of multiple-choice questions; otherwise each is empty
    keys: Sequence[tuple[Any, ...]] = ()  # seeds from an item's content, which no `limit` or file name changes
    groups: Sequence[str] = ()  # equal for items that no split may separate: copies, and those of one subject
    trusted: Sequence[bool] = ()  # whether it was sampled fairly, and so can calibrate
    task: Task = "classification"
    classes: Sequence[str] = ()
    copies: Sequence[str] = ()  # equal for copies of one image
    _results: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.copies = self.copies or self.groups

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def image(self) -> np.ndarray:
        """For comparing images with images: the vectors of all encoders, joined."""
        return _declared(self.features.image, "image", 'needs={"images"}')

    @property
    def aligned(self) -> np.ndarray:
        """For comparing images with texts."""
        return _declared(self.features.aligned, "aligned", 'needs={"images"}')

    @property
    def question(self) -> np.ndarray:
        return _declared(self.features.question, "question", 'needs={"questions"}')

    @property
    def pictures(self) -> Sequence["Picture"]:
        return _declared(self.features.pictures, "pictures", 'needs={"pictures"}')

    @property
    def labels(self) -> Sequence[str]:
        if self.features.labels is None:
            raise CirclesError("A method reads `labels`, which only the pool of a data set has.")
        return self.features.labels

    @property
    def columns(self) -> Mapping[str, Sequence[str]]:
        """The pool's further columns by name, with "" for an empty cell."""
        if self.features.columns is None:
            raise CirclesError("A method reads `columns`, which only the pool has: a query's could reveal its label.")
        return self.once(_Columns)

    @property
    def class_vectors(self) -> np.ndarray:
        """One vector per entry of `classes`. Only the pool has them."""
        return _declared(self.features.class_vectors, "class_vectors", 'names="a photo of {}."')

    @property
    def captions(self) -> Sequence[Sequence[str | None]]:
        """Per query, one caption for each attribute, or None where the model's reply was unusable."""
        return _declared(self.features.captions, "captions", 'needs={"captions"}')

    @property
    def attributes(self) -> Sequence[Sequence[str | None]]:
        return _declared(self.features.attributes, "attributes", 'needs={"captions"}')

    @property
    def caption_vectors(self) -> np.ndarray:
        """An array of (queries, attributes, d), with NaN for an unusable caption."""
        return _declared(self.features.caption_vectors, "caption_vectors", 'needs={"captions"}')

    @property
    def changes(self) -> Sequence[Sequence[Change | None]]:
        """Per query, its changes, attribute by attribute. None stands for an attribute that the model did not name."""
        return _declared(self.features.changes, "changes", 'needs={"changes"}')

    @property
    def verdicts(self) -> Sequence[Verdict]:
        """Per query, the verdict of the classifier that the method names in `after`."""
        return _declared(self.features.verdicts, "verdicts", 'after="linear-probe"')

    def extended(self, more: "Items") -> "Items":
        """These examples and then `more`, whose `classes` are the same or have new ones at the end."""
        features = {
            name: _concatenated(getattr(self.features, name), getattr(more.features, name))
            for name in (feature.name for feature in fields(Features))
        }
        per_item = {name: _concatenated(getattr(self, name), getattr(more, name)) for name in PER_ITEM}
        features["class_vectors"] = more.features.class_vectors
        return replace(more, features=Features(**features), _results={}, **per_item)

    @cached_property
    def distinct_rows(self) -> list[int]:
        """Of each image and its copies, one row for each question and label. A fairly sampled one is preferred."""
        order = sorted(range(len(self)), key=lambda row: not self.trusted[row])
        keys = ((self.copies[row], self.questions[row], self.labels[row]) for row in order)
        return sorted(order[first] for first in first_of_each(keys))

    def without_copies(self) -> "Items":
        """The `distinct_rows` alone."""
        if len(rows := self.distinct_rows) == len(self):
            return self
        features = {name: _taken(value, rows) for name, value in vars(self.features).items() if name != "class_vectors"}
        per_item = {name: _taken(getattr(self, name), rows) for name in PER_ITEM}
        return replace(self, features=replace(self.features, **features), _results={}, **per_item)

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, kept for the next batch of queries. It lets the short form fit once."""
        if (function, arguments) not in self._results:
            self._results[function, arguments] = function(self, *arguments)
        result: T = self._results[function, arguments]
        return result


class _Columns(dict[str, list[str]]):
    def __init__(self, items: Items) -> None:
        rows = [dict(pairs) for pairs in items.features.columns or ()]
        names = dict.fromkeys(name for row in rows for name in row)
        super().__init__({name: [row.get(name, "") for row in rows] for name in names})

    def __missing__(self, name: str) -> list[str]:
        raise CirclesError(
            f"A method reads the column '{name}', but the pool offers {', '.join(self) or 'none'}. The shortcut and "
            "true attributes are kept from all methods."
        )


def _concatenated(first: Any, second: Any) -> Any:
    if first is None:
        return None
    return appended(first, second) if isinstance(first, np.ndarray) else [*first, *second]


def _taken(values: Any, rows: list[int]) -> Any:
    if isinstance(values, np.ndarray):
        return values[rows]
    return values and [values[row] for row in rows]


def _declared(value: T | None, name: str, declaration: str) -> T:
    if value is None:
        raise CirclesError(f"A method reads `{name}` where there is none. Its decorator must say {declaration}.")
    return value


def require_pool(shots: int, size: int, counted: str = "") -> None:
    if shots > size:
        has = f"{size} {counted}".rstrip()
        raise PoolTooSmall(f"`shots` asks for {shots} examples, but the pool has {has}. Lower it, or add examples.")


@dataclass(frozen=True)
class Joiner:
    """Joins the vectors that several encoders give an image."""

    weights: np.ndarray  # their squares add up to 1, so that joined vectors have unit length

    @classmethod
    def fit(cls, pools: Sequence[np.ndarray]) -> "Joiner":
        """Each encoder gets the same spread over the pool: some crowd their vectors far more than others."""
        if len(pools) == 1 or len(pools[0]) < 2:
            return cls(np.full(len(pools), len(pools) ** -0.5, np.float32))
        spreads = np.array([max(1 - float(np.square(pool.mean(0, np.float64)).sum()), 1e-6) for pool in pools])
        return cls(np.sqrt(1 / spreads / (1 / spreads).sum()).astype(np.float32))

    def join(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        if len(parts) == 1:
            return parts[0]
        return np.hstack([weight * part for weight, part in zip(self.weights, parts, strict=True)])
