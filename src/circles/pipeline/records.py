"""What stages hand each other. A field at its default is left out of the file."""

import itertools
from functools import cache
from typing import Any, Self

import msgspec

from circles.datasets.items import Item
from circles.models.usage import Tally

Tokens = int | None  # None if a server did not count them
STORED_LABELS = 20  # of a query's scores and ranking. With all of them, files would grow as queries times classes.


def added(*counts: Tokens) -> Tokens:
    return None if None in counts else sum(filter(None, counts))


def best_scores(scores: dict[str, float] | None) -> dict[str, float] | None:
    return scores and dict(itertools.islice(scores.items(), STORED_LABELS))


class Stored(msgspec.Struct, omit_defaults=True, kw_only=True):
    """Typed here, and JSON on disk."""

    def stored(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self)
        # msgspec knows a default by identity, which misses an equal number or text.
        for name, default in _plain_defaults(type(self)):
            if fields.get(name) == default:
                del fields[name]
        return fields

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> Self:
        return msgspec.convert(fields, cls)


@cache
def _plain_defaults(record: type[Stored]) -> list[tuple[str, object]]:
    return [
        (field.name, field.default)
        for field in msgspec.structs.fields(record)
        if isinstance(field.default, int | float | str)
    ]


class PerQuery(Stored):
    id: str


class Revision(Stored):
    revision: str


class Attributes(PerQuery):
    attributes: list[str]
    tokens: Tokens
    reply: str | None = None


class Caption(Stored):
    attribute: str | None
    caption: str | None  # None if it is unusable; then `reason` and `reply` say why
    reason: str | None = None
    reply: str | None = None
    old_value: str | None = None
    new_value: str | None = None


def change_phrase(attribute: str, value: str) -> str:
    """The text whose vector stands for a value of an attribute."""
    return f"{value} {attribute}"


class Captions(PerQuery):
    captions: list[Caption]
    tokens: Tokens  # with those of the attributes


class UsedExample(Stored):
    id: str
    source: str
    score: float | None = None
    attribute: int | None = None  # the number of the caption that found it
    shared: bool = False
    label: str | None = None  # in a prediction: its true label, from the data
    shown: str | None = None  # its label in the prompt, where that differs


class Selection(PerQuery, kw_only=True):
    examples: list[UsedExample]
    options: list[str] | None = None  # the only classes that the prompt offers
    captions: list[Caption] | None = None
    selection_tokens: int | None = None
    fallback: bool | None = None


class Prediction(Selection, kw_only=True):
    question: str
    prediction: str
    references: list[str]
    prompt_tokens: Tokens
    completion_tokens: Tokens
    named: str | None = None  # the class or choice that `prediction` names, where that is spelled otherwise
    correct: bool | None = None
    confidence: float | None = None
    scores: dict[str, float] | None = None  # the likeliest labels' probabilities, best first
    attributes: list[str] | None = None
    votes: list[str] | None = None
    cut_off: bool = False
    deferred: bool | None = None  # whether a classifier passed it on to the VLM
    ranking: list[str] | None = None  # a classifier's likeliest classes, best first
    margin_quantile: float | None = msgspec.field(default=None, name="sureness")  # see `MarginVerdict`

    @classmethod
    def of(cls, query: Item, prediction: str) -> "Prediction":
        """An answer that cost nothing. The references join it in `graded`, after the answer is given."""
        return cls(
            id=query.id,
            question=query.question,
            prediction=prediction,
            references=[],
            examples=[],
            prompt_tokens=0,
            completion_tokens=0,
        )

    @property
    def answer(self) -> str:
        """The class or choice that the reply names, or else the reply itself."""
        return self.named or self.prediction

    @property
    def tokens(self) -> Tokens:
        """The tokens of all calls for this query."""
        return added(self.prompt_tokens, self.completion_tokens, self.selection_tokens or 0)

    def stored(self) -> dict[str, Any]:
        always = ("id", "question", "prediction", "references", "correct", "confidence", "scores")
        return dict.fromkeys(always) | super().stored() | {"scores": best_scores(self.scores)}


class StandInPrediction(Prediction, kw_only=True):
    """The answers of the stand-in learners. `prediction` is that of the ridge regression."""

    vote: str
    shared_with_rices: int  # how many of the examples RICES selects too


class Interval(Stored):
    value: float
    low: float
    high: float


class Metrics(Stored):
    totals: dict[str, Interval]
    ids: list[str]  # of the queries that have a label
    per_query: dict[str, list[float]]
    tokens: list[Tokens]
    diagnostics: dict[str, list[float | None]]  # for all queries, with None where one does not apply
    notes: list[str] = []  # what the method has to say about itself
    confidences: list[float | None] = []  # beside `ids`, if the method gives any
    answers: list[str] = []  # what each reply is counted as; to all queries, as are `tokens`
    fallbacks: list[str] = []  # the queries that had an unusable attribute or caption
    links: list[tuple[str, str]] = []  # with `folds`, each query's id with that of each of its examples


class Origin(Stored):
    packages: dict[str, str]
    device: str
    served: str | None = None  # the model that a server named in its replies
    commit: str | None = None  # of circles
    date: str | None = None


class Metadata(Stored):
    """What a job notes beside its output. The first four fields decide whether the output is current."""

    digest: str | None = None  # of the output
    inputs: dict[str, str] = {}  # the digest of each artifact that it was made from, by place
    version: str | None = None  # of the stage and of the built-in methods that it ran
    code: str | None = None  # a hash of a user's method, with the modules that it imports
    made_with: list[Origin] = []  # for values from a cache, what first computed them
    commit: str | None = None  # of the job that wrote the output, like `date`
    date: str | None = None
    revision: str | None = None
    shards: int | None = None
    not_applicable: str | None = None  # why there is no output
    notes: list[str] = []  # they reach the reader of a table
    replies: dict[str, Tally] = {}  # its own and its ancestors', by artifact
    state: str | None = None  # the fingerprint of the files that it was made from
    stamps: str | None = None  # a hash of those files' sizes and times; while it holds, they need not be read
    lay: str | None = None  # a hash of the place of those files
    dataset: dict[str, Any] | None = None  # the fields of a `Dataset`, besides its items


class HeldOut(Stored):
    """What a method said about a pool image that it had not seen."""

    right: bool
    confidence: float | None
    chance_of_truth: float | None  # among its scores
    stands_for: float = 1.0  # its sampling weight, where only some images were tried
    id: str = ""  # of the pool image


class Decision(Stored):
    """A strategy's choice. The numbers are positions in `candidates`."""

    explanation: str
    candidates: list[str]
    start: int
    rival: int | None
    weight: float | None  # of the rival beside the start; None if it answers alone
    curve: tuple[float, float] | None  # from the log odds of an answer's score to its confidence, if it has none
    held_out: list[HeldOut]
    notes: list[str] = []
    fold: int | None = None  # where the data set has `folds`, each gets a choice of its own
    other_folds: list["Decision"] = []
