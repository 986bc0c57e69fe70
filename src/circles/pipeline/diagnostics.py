"""What a selection looks like, and what the model or a stand-in does with it. None of it needs a model."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean

from circles.datasets import answers
from circles.datasets.items import Dataset, Item
from circles.evaluation.attribute_matching import Annotations, attributes_of
from circles.evaluation.metrics import counted_as, is_right
from circles.pipeline import roles
from circles.pipeline.artifacts import AnyArtifact
from circles.pipeline.calls import PoolView
from circles.pipeline.records import Caption, Prediction, Selection, StandInPrediction

COUNTS = ("distinct_labels",)  # every other diagnostic is a share
# After a diagnostic's name: what it would be by chance, and what it is for the query's nearest neighbours.
BY_CHANCE, OF_NEIGHBOURS = "_by_chance", "_of_neighbours"
Found = Iterator[tuple[str, float]]
TrueValues = Mapping[str, set[str]]  # of one image, by attribute


def pool_view_of(predictions: AnyArtifact) -> PoolView:
    chooser = predictions.parent(roles.RETRIEVAL) if predictions.has(roles.RETRIEVAL) else predictions
    view: PoolView = chooser.settings.pool
    return view


def pool_seen(predictions: AnyArtifact, dataset: Dataset) -> list[Item]:
    """The pool from which the examples were chosen."""
    return pool_view_of(predictions).apply(dataset)[1]


def diagnose(
    dataset: Dataset, records: Sequence[Prediction], seen: Sequence[Item] | None = None, scoring: str = "standard"
) -> dict[str, list[float | None]]:
    """Per diagnostic, each query's value, or None where it does not apply. Chance draws from the pool `seen`."""
    seen = seen or dataset.pool
    labels = _Labels(dataset, seen)
    attributes = _Attributes(dataset, labels.pool, seen)
    values: dict[str, list[float | None]] = defaultdict(lambda: [None] * len(records))
    for position, (query, record) in enumerate(zip(dataset.queries, records, strict=True)):
        for name, value in (
            *labels.of(query, record),
            *_of_search(record, len(seen)),
            *attributes.of(query, record),
            *_of_stand_ins(query, record, dataset, scoring),
        ):
            values[name][position] = float(value)
    return dict(values)


def _of_search(record: Prediction, pool_size: int) -> Found:
    if record.fallback is not None:
        yield "fallbacks", record.fallback
    if found := sum(example.source == "counterfactual" for example in record.examples):
        yield "ir_cir_overlap", sum(example.shared for example in record.examples) / found
        yield "ir_cir_overlap" + BY_CHANCE, (len(record.examples) - found) / pool_size
    if record.deferred is not None:
        yield "sent_to_vlm", record.deferred


def _of_stand_ins(query: Item, record: Prediction, dataset: Dataset, scoring: str) -> Found:
    if not isinstance(record, StandInPrediction):
        return
    if record.examples:
        yield "rices_overlap", record.shared_with_rices / len(record.examples)
    for learner, answer in (("vote", record.vote), ("ridge", record.prediction)) if query.answer is not None else ():
        yield learner, is_right(counted_as(answer, query, dataset, scoring), query, dataset, scoring)


class ExampleLabels:
    """The labels of selected examples. `same` maps all spellings of a label or an answer to one key."""

    def __init__(self, dataset: Dataset) -> None:
        self.pool = {item.id: item for item in dataset.pool}
        self.same = cache(answers.answer_rule(dataset.is_preset) if dataset.task == "open" else answers.label_key)

    def shown(self, selection: Selection) -> list[str]:
        """The labels as the prompt has them, with any noise."""
        return [str(example.shown or self.pool[example.id].answer) for example in selection.examples]


class _Labels(ExampleLabels):
    def __init__(self, dataset: Dataset, seen: Sequence[Item]) -> None:
        super().__init__(dataset)
        self.classes, self.size = dataset.classes, len(seen)
        self.counts = Counter(self.same(str(item.answer)) for item in seen)
        self.drawn, self.distinct, self.guesses = cache(self._drawn), cache(self._distinct), cache(self._guesses)
        self.reciprocal_rank = cache(self._reciprocal_rank)

    def of(self, query: Item, record: Prediction) -> Found:
        shown = list(map(self.same, self.shown(record)))
        right, reply = set(map(self.same, query.references)), self.same(record.answer)
        if counts := Counter(shown):
            if right:
                yield from self._of_right_examples(shown, right)
            yield "distinct_labels", len(counts)
            yield "distinct_labels" + BY_CHANCE, self.distinct(len(shown))
            yield "variety", len(counts) / len(shown)
            yield "variety" + BY_CHANCE, self.distinct(len(shown)) / len(shown)
            guesses, most = self.guesses(tuple(record.options or query.options)), max(counts.values())
            commonest = {label for label, count in counts.items() if count == most}
            for name, copied in (("copies_most_frequent", commonest), ("copies_last", {shown[-1]})):
                yield name, reply in copied
                yield name + BY_CHANCE, sum(guesses.get(label, 0) for label in copied)
        if record.options is not None and right:
            yield "answer_offered", any(self.same(option) in right for option in record.options)
            yield "answer_offered" + BY_CHANCE, min(1, len(record.options) / len(self.classes or record.options))

    def _of_right_examples(self, shown: list[str], right: set[str]) -> Found:
        ranks = [rank for rank, label in enumerate(shown, 1) if label in right]
        in_pool = sum(self.counts[label] for label in right)
        yield "answer_among_examples", bool(ranks)
        yield "answer_among_examples" + BY_CHANCE, self.drawn(in_pool, len(shown))
        yield "precision", len(ranks) / len(shown)
        yield "precision" + BY_CHANCE, in_pool / self.size
        yield "reciprocal_rank", 1 / ranks[0] if ranks else 0
        yield "reciprocal_rank" + BY_CHANCE, self.reciprocal_rank(in_pool, len(shown))

    def _drawn(self, marked: int, draws: int) -> float:
        """The chance that so many random examples hold one of the marked."""
        draws = min(draws, self.size)
        return 1 - math.comb(self.size - marked, draws) / math.comb(self.size, draws)

    def _reciprocal_rank(self, marked: int, draws: int) -> float:
        return sum((self.drawn(marked, rank) - self.drawn(marked, rank - 1)) / rank for rank in range(1, draws + 1))

    def _distinct(self, draws: int) -> float:
        return sum(self.drawn(count, draws) for count in self.counts.values())

    def _guesses(self, options: tuple[str, ...]) -> dict[str, float]:
        """The chance of each blind answer: an option or class, or without any the answer of a random example."""
        counts = Counter(map(self.same, options or self.classes)) or self.counts
        total = counts.total()
        return {label: count / total for label, count in counts.items()}


class _Attributes:
    """Compares the true attributes of the counterfactual examples with the query's."""

    def __init__(self, dataset: Dataset, pool: dict[str, Item], seen: Sequence[Item]) -> None:
        self.seen = seen
        self.annotations = cache(lambda: Annotations((*dataset.pool, *dataset.queries)))
        self.true_values = cache(lambda example_id: attributes_of(pool[example_id]))
        self.in_pool = cache(self._in_pool)

    def of(self, query: Item, record: Prediction) -> Found:
        if not record.captions or not self.annotations().values:
            return iter(())
        outcomes, of_query = defaultdict(list), attributes_of(query)
        agreements = {example.id: _agreement(of_query, self.true_values(example.id)) for example in record.examples}
        for number, caption in enumerate(record.captions):
            found = [
                example.id
                for example in record.examples
                if example.source == "counterfactual" and example.attribute == number
            ]
            nearest = [example.id for example in record.examples if example.source == "similar"]
            for name, outcome in self._of_caption(caption, of_query, found, nearest, agreements):
                outcomes[name].append(outcome)
        return ((name, fmean(values)) for name, values in outcomes.items())

    def _of_caption(
        self,
        caption: Caption,
        of_query: TrueValues,
        found: list[str],
        nearest: list[str],
        agreements: Mapping[str, Mapping[str, bool]],
    ) -> Found:
        """`found` are the ids of the caption's examples, and `nearest` those of the query's neighbours."""
        if not caption.attribute:
            return
        names = self.annotations().named(caption.attribute)
        yield "attributes_matched", bool(names)
        if not caption.caption or not (true := _pooled(of_query, names)):
            return
        if new := caption.new_value:
            possible = _pooled(self.annotations().values, names)
            yield "caption_changes_attribute", new not in true
            yield "caption_changes_attribute" + BY_CHANCE, len(possible - true) / len(possible)

        def judged(example_id: str) -> dict[str, float]:
            kept = [agrees for name, agrees in agreements[example_id].items() if name not in names]
            outcomes = _of_changed_attribute(_pooled(self.true_values(example_id), names), true, new)
            is_exact = {"examples_are_exact": float(all(outcomes.values()) and all(kept))} if new else {}
            return outcomes | ({"examples_keep_others": fmean(kept)} if kept else {}) | is_exact

        for example_id in found:
            yield from judged(example_id).items()
        levels: dict[str, float] = defaultdict(float)
        for values, count in self.in_pool(names).items() if found else ():
            for name, holds in _of_changed_attribute(values, true, new).items():
                levels[name + BY_CHANCE] += holds * count / len(self.seen)
        of_nearest = list(map(judged, nearest)) if found else []
        for name in dict.fromkeys(name for outcomes in of_nearest for name in outcomes):
            levels[name + OF_NEIGHBOURS] = fmean(outcomes[name] for outcomes in of_nearest if name in outcomes)
        for _ in found:  # so that the levels weigh each caption as the outcomes do
            yield from levels.items()

    def _in_pool(self, names: tuple[str, ...]) -> Counter[frozenset[str]]:
        return Counter(_pooled(self.true_values(item.id), names) for item in self.seen)


def _pooled(values: TrueValues, names: Sequence[str]) -> frozenset[str]:
    return frozenset(value for name in names for value in values.get(name, ()))


def _agreement(query: TrueValues, example: TrueValues) -> dict[str, bool]:
    """By each attribute that both images have: whether they share a value of it."""
    return {name: not values.isdisjoint(example[name]) for name, values in query.items() if name in example}


def _of_changed_attribute(values: frozenset[str], of_query: frozenset[str], new: str | None) -> dict[str, float]:
    differs = {"examples_differ_in_attribute": float(bool(values) and values.isdisjoint(of_query))}
    return differs | ({"examples_have_new_value": float(new in values)} if new else {})
