"""Fits and calls a method inside a job. The method gets only what it declared, and what it returns is checked."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import field

from circles.datasets import shortcuts, splits
from circles.datasets.items import Dataset, Item, attribute_name
from circles.errors import CirclesError, NotApplicable
from circles.methods import declare
from circles.methods.items import Change, Example, Features, Items, Joiner, Need, Verdict
from circles.methods.kinds import Method, Selector
from circles.pipeline import placebos, roles
from circles.pipeline.artifacts import Artifact
from circles.pipeline.job import Job
from circles.pipeline.one_per_image import RowsByImage
from circles.pipeline.outputs import Arrays
from circles.pipeline.records import Caption, Prediction, Stored, UsedExample, best_scores
from circles.pipeline.stages.embeddings import require_classes
from circles.pipeline.tools import Tools
from circles.storage.hashing import digest

USERS_METHOD = "own"  # stands in a spec for the name of a user's method, because that name can't change a result


class PoolView(Stored):
    """How an experiment shrinks or corrupts the pool before a method sees it."""

    removed: float = 0.0
    per_class: int | None = None
    label_noise: float = 0.0
    shortcut_strength: float | None = None
    seed: int | None = None

    def apply(self, dataset: Dataset) -> tuple[list[int], list[Item]]:
        """The rows that are left, and their items."""
        rows, seed = list(range(len(dataset.pool))), self.seed or 0
        if self.shortcut_strength is not None:
            rows = shortcuts.thinned(dataset, self.shortcut_strength, seed)
        if self.per_class:
            if dataset.task != "classification":
                raise NotApplicable("`per_class` needs a closed set of classes")
            left = [dataset.pool[row] for row in rows]
            rows = [rows[kept] for kept in splits.sample_per_class(left, self.per_class, seed)]
        rows = [rows[kept] for kept in splits.remaining([dataset.pool[row] for row in rows], self.removed, seed)]
        return rows, _with_noise([dataset.pool[row] for row in rows], self.label_noise, seed)


def _with_noise(pool: list[Item], share: float, seed: int) -> list[Item]:
    """That share of the items gets a wrong label: another of its choices, or else another of the pool's labels."""
    labels = sorted({str(item.answer) for item in pool}) if share else []
    for row in splits.sample(pool, round(share * len(pool)), "noise", seed) if share else ():
        if others := [label for label in pool[row].options or labels if label != pool[row].answer]:
            label = others[int(digest("noisy label", seed, pool[row].id), 16) % len(others)]
            pool[row] = replace(pool[row], answer=label, references=(label,), paper_references=(label,))
    return pool


class MethodSettings(Stored):
    method: str
    arguments: dict[str, Any]  # by the method's keywords
    pool: PoolView
    code: str | None = None  # the identity of a user's method
    declared: dict[str, Any] | None = None  # what its decorator says, for when its file is not at hand
    room: int | None = None  # the model's `max_tokens`, where that raises the limit of the method's prompts
    # Where a later stage reads more classes of a ranking than are usually stored. No keyword can have this name.
    ranked_labels: int | None = field(default=None, name="ranked labels")
    one_per_image: bool = field(default=False, name="one per image")
    # The seed of each placebo that applies.
    random_counterfactuals: int | None = field(default=None, name="random counterfactuals")
    shuffled_captions: int | None = field(default=None, name="shuffled captions")
    answer_prompt: dict[str, Any] | None = field(default=None, name="answer prompt")  # for the tool `answer_scores`

    def stored(self) -> dict[str, Any]:
        optional = {key: value for key, value in super().stored().items() if key not in ("arguments", "pool")}
        return optional | self.arguments | self.pool.stored()

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> Self:
        return super().restored(fields | {"arguments": fields, "pool": fields})


MethodJob = Job[MethodSettings]


def method_of(artifact: Artifact[MethodSettings, Any]) -> Method:
    if artifact.settings.code:
        return declare.load(artifact.unhashed.function)
    return declare.built_in()[artifact.settings.method]


def method_version(artifact: Artifact[MethodSettings, Any]) -> int:
    return 1 if artifact.settings.code else method_of(artifact).version


def is_oracle(artifact: Artifact[MethodSettings, Any]) -> bool:
    return not artifact.settings.code and method_of(artifact).oracle


def calls_per_query(artifact: Artifact[MethodSettings, Any]) -> int:
    """As the method declares them. A user's code is not loaded for this."""
    settings = artifact.settings
    calls = (declare.from_json(settings.declared) if settings.code else method_of(artifact)).calls
    return calls if isinstance(calls, int) else int(settings.arguments[calls])


@dataclass(frozen=True)
class _Learned:
    method: Method
    tools: Tools
    rows: list[int]  # of the data set's pool, which the method sees
    items: list[Item]  # those rows, with any label noise
    joiner: Joiner | None
    fitted: Any
    by_image: RowsByImage | None  # with `one_per_image`; `rows` then has only the first of each image


class Call:
    """A method, fitted on the job's pool and ready for the job's queries."""

    def __init__(self, job: MethodJob, require_size: Callable[[int], None]) -> None:
        """`require_size` raises if a pool of that size is too small."""
        self.job, self._require_size = job, require_size
        self.title = job.artifact.unhashed.function or job.settings.method
        self._vectors: dict[str, list[np.ndarray]] = {}
        self._learned = learned = job.fitted(self._fit, self._add)
        learned.tools.serve(self)
        self.method, self.pool, self.tokens = learned.method, learned.items, learned.tools.tokens

    def select(self, expected: str) -> list[Any]:
        """One result per query. `expected` describes a sound one, for the message."""
        with self.job.runners.lock:  # A method need not be safe from threads, and its tools serve one job.
            return self._per_query(self._learned.fitted.select(self._queries()), expected)

    def predict(self, expected: str) -> list[Any]:
        with self.job.runners.lock:
            return self._per_query(self._learned.fitted.predict(self._queries()), expected)

    @cached_property
    def needs(self) -> set[Need]:
        return self.method.needs_with(self._arguments(self.method))

    @cached_property
    def captions(self) -> list[list[Caption]]:
        """For each query, the captions that the method gets."""
        written, queries = self.job.by_id(roles.CAPTIONS), self.job.dataset.queries
        ids = [queries[donor].id for donor in self._caption_donors]
        return [written[query_id].captions if query_id in written else [] for query_id in ids]

    @cached_property
    def _caption_donors(self) -> list[int]:
        queries, seed = self.job.dataset.queries, self.job.settings.shuffled_captions
        if seed is None:
            return list(range(len(queries)))
        return placebos.caption_donors(queries, self.job.by_id(roles.CAPTIONS), seed)

    def record_of(self, example: Example, query: Item) -> UsedExample:
        row, item = self._learned.rows[example.index], self.pool[example.index]
        if self._learned.by_image:
            row, item = self._learned.by_image.for_query(item, query)
        is_noisy = item.answer != self.job.dataset.pool[row].answer
        return UsedExample(
            id=item.id,
            source=example.source,
            score=example.score,
            attribute=example.attribute,
            shared=example.shared,
            shown=item.answer if is_noisy else None,
        )

    def mistake(self, expected: str) -> CirclesError:
        queries = len(self.job.dataset.queries)
        return CirclesError(f"{self.title} must return, for each of the {queries} queries, {expected}.")

    def _per_query(self, returned: Any, expected: str) -> list[Any]:
        results = list(returned) if np.iterable(returned) and not isinstance(returned, str) else None
        if results is None or len(results) != len(self.job.dataset.queries):
            raise self.mistake(expected)
        return results

    def _fit(self) -> _Learned:
        job, method = self.job, method_of(self.job.artifact)
        if method.closed:
            require_classes(job.dataset)
        rows, items = job.settings.pool.apply(job.dataset)
        if by_image := RowsByImage() if job.settings.one_per_image else None:
            rows, items = by_image.take(rows, items)
        self._require_size(len(items))
        images = [_take(vectors, rows) for vectors in self._images("pool_image")]
        joiner, tools = Joiner.fit(images) if images else None, Tools(self, method.name, items, by_image)
        arguments = self._arguments(method) | {name: getattr(tools, name) for name in method.tools}
        fitted = method.fit(self._examples(method, rows, items, joiner, by_image), **arguments)
        return _Learned(method, tools, rows, items, joiner, self._returned(fitted, "fit"), by_image)

    def _add(self, learned: _Learned, examples: list[Item]) -> _Learned:
        """The examples are the last of the data set's pool."""
        if not hasattr(learned.fitted, "add"):  # a user's class need not have it
            return self._fit()
        if isinstance(learned.method, Selector) and learned.joiner and len(learned.joiner.weights) > 1:
            return self._fit()  # The encoders' weights follow the pool, and a selector must choose as a fresh one does.
        size = len(self.job.dataset.pool)
        rows = list(range(size - len(examples), size))
        if learned.by_image:
            count, (rows, examples) = len(rows), learned.by_image.take(rows, examples)
            if len(rows) < count and self.job.artifact.has(roles.QUESTION_EMBEDDINGS):
                return self._fit()  # The mean question of an earlier image has changed.
            if not rows:
                return learned
        learned.tools.serve(self)
        learned.tools.pool = items = learned.items + examples
        fitted = learned.fitted.add(self._examples(learned.method, rows, examples, learned.joiner, learned.by_image))
        return replace(learned, rows=learned.rows + rows, items=items, fitted=self._returned(fitted, "add"))

    def _returned(self, fitted: Any, step: str) -> Any:
        if fitted is None:
            raise CirclesError(f"{self.title}: its `{step}` returned nothing. Return the fitted object.")
        return fitted

    def _examples(
        self, method: Method, rows: list[int], items: list[Item], joiner: Joiner | None, by_image: RowsByImage | None
    ) -> Items:
        examples = self._items(items, method)
        features = examples.features
        features.labels = [str(item.answer) for item in items]
        features.columns = [_open_columns(item, self.job.dataset.shortcut) for item in items]
        if joiner:
            images = [_take(vectors, rows) for vectors in self._images("pool_image")]
            features.image, features.aligned = joiner.join(images), images[0]
        if questions := self.job.optional(roles.QUESTION_EMBEDDINGS):
            vectors = questions["pool_question"]
            features.question = by_image.mean_questions(items, vectors) if by_image else _take(vectors, rows)
        if names := self.job.optional(roles.LABEL_EMBEDDINGS):
            features.class_vectors = names["label"]
        return examples

    def _queries(self) -> Items:
        job, joiner = self.job, self._learned.joiner
        queries = self._items(job.dataset.queries, self.method)
        features = queries.features
        if joiner:
            images = self._images("query_image")
            features.image, features.aligned = joiner.join(images), images[0]
        if questions := job.optional(roles.QUESTION_EMBEDDINGS):
            features.question = questions["query_question"]
        embedded = job.optional(roles.CAPTION_EMBEDDINGS) or {}
        if "direction" in embedded:
            features.changes = self._changes(embedded)
        elif embedded:
            features.captions = [[caption.caption for caption in captions] for captions in self.captions]
            features.attributes = [[caption.attribute for caption in captions] for captions in self.captions]
            features.caption_vectors = vectors = embedded["caption"][self._caption_donors]
            if joiner and np.isnan(vectors).all():  # with no usable caption, the stored array has no true width
                features.caption_vectors = np.full((*vectors.shape[:2], queries.aligned.shape[1]), np.nan, np.float32)
        if predictions := job.optional(roles.PROBE):
            features.verdicts = list(map(_verdict_of, predictions))
        if self.method.oracle:
            features.labels = [query.answer or "" for query in job.labelled.queries]
        return queries

    def _changes(self, embedded: Arrays) -> list[list[Change | None]]:
        directions = list(embedded["direction"])  # so that equal changes share one object
        return [
            [
                Change(str(change.attribute), change.old_value, str(change.new_value), directions[row])
                if change.caption
                else None
                for change, row in zip(changes, rows, strict=False)
            ]
            for changes, rows in zip(self.captions, embedded["row"][self._caption_donors], strict=True)
        ]

    def _arguments(self, method: Method) -> dict[str, Any]:
        return {key: value for key, value in self.job.settings.arguments.items() if key in method.keywords}

    def _items(self, items: list[Item], method: Method) -> Items:
        dataset = self.job.dataset
        needs_pictures = "pictures" in method.needs_with(self._arguments(method)) or method.asks_vlm
        return Items(
            [item.id for item in items],
            Features(pictures=list(map(dataset.picture, items)) if needs_pictures else None),
            questions=[item.question for item in items],
            options=[item.options for item in items],
            keys=[(item.digest, item.question) for item in items],
            copies=[item.copy_group for item in items],
            groups=[item.split_group for item in items],
            trusted=[item.label_source == "sampled" for item in items],
            task=dataset.task,
            classes=list(dataset.classes),  # the data set's own list grows
        )

    def _images(self, side: str) -> list[np.ndarray]:
        """One array of vectors per encoder."""
        if side not in self._vectors:
            self._vectors[side], role = [], roles.EMBEDDINGS
            while vectors := self.job.optional(role):
                role = roles.further_embeddings(len(self._vectors[side]))
                self._vectors[side].append(vectors[side])
        return self._vectors[side]


def _open_columns(item: Item, shortcut: str) -> tuple[tuple[str, str], ...]:
    """Its further columns, but for the shortcut and the true attributes, by which a method is judged."""
    if not item.extras:
        return ()
    attributes = {trait.partition(": ")[0] for trait in item.traits}
    return tuple(
        (name, text)
        for name, text in item.extras
        # A column that is named after the shortcut gives it away, as Waterbirds' `place_filename` does.
        if not (shortcut and f"{attribute_name(name)} ".startswith(f"{attribute_name(shortcut)} "))
        and attribute_name(name) not in attributes
    )


def _take(vectors: np.ndarray, rows: list[int]) -> np.ndarray:
    return vectors if len(rows) == len(vectors) else vectors[rows]  # the whole pool is not copied


def _verdict_of(record: Prediction) -> Verdict:
    """With the scores that a file would hold, so that a method sees the same in the workflow and in Python."""
    return Verdict(record.prediction, best_scores(record.scores), record.confidence, ranking=record.ranking)
