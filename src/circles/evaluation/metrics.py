"""Scores per query and in total, from 0 to 1."""

import string
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from circles.datasets import answers
from circles.datasets.answers import class_named
from circles.datasets.items import Dataset, Item
from circles.errors import CirclesError, listing
from circles.evaluation.statistics import Clusters, Estimate, LinkedClusters, mean_score, numbered

Links = Sequence[tuple[str, str]]  # with `folds`: the ids of a query and of one of its examples, which is a query too
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True)
class Scores:
    ids: list[str]  # the queries that have a label
    per_query: dict[str, list[float]]
    totals: dict[str, Estimate]  # accuracy or exact match comes first


def score(dataset: Dataset, predictions: Mapping[str, str], rules: str, links: Links = ()) -> Scores:
    if missing := [query.id for query in dataset.queries if query.id not in predictions]:
        raise CirclesError(
            f"{len(missing):,} of {len(dataset.queries):,} queries have no prediction:{listing(missing, 5)}"
        )
    queries = [query for query in dataset.queries if query.answer is not None]
    if not queries:
        return Scores([], {}, {})
    replies = [counted_as(predictions[query.id], query, dataset, rules) for query in queries]
    per_query: dict[str, list[float]] = {}
    totals, clusters = {}, clusters_of(queries, links)
    if dataset.task == "open":
        for query, reply in zip(queries, replies, strict=True):
            scores = open_scores(reply, query, rules, dataset.paper_rules, own_data=not dataset.is_preset)
            for metric, value in scores.items():
                per_query.setdefault(metric, []).append(value)
        per_query = {metric: values for metric, values in per_query.items() if len(values) == len(queries)}
    else:
        per_query["acc"] = [
            float(is_right(reply, query, dataset, rules)) for query, reply in zip(queries, replies, strict=True)
        ]
        if dataset.task == "classification":
            same = same_label(rules)
            totals["f1"] = weighted_f1(
                [same(str(query.answer)) for query in queries], list(map(same, replies)), clusters
            )
    totals = {metric: mean_score(values, clusters) for metric, values in per_query.items()} | totals
    return Scores([query.id for query in queries], per_query, totals)


def clusters_of(queries: Sequence[Item], links: Links = ()) -> np.ndarray:
    """Queries that share an image, its copies or a subject are no independent evidence."""
    numbers = numbered(query.split_group or query.image for query in queries)
    if not links:
        return numbers
    number = dict(zip((query.id for query in queries), numbers.tolist(), strict=True))
    askers = defaultdict(list)
    for query, example in links:
        if query in number:
            askers[example].append(number[query])
    pairs = [(asker, number[example]) for example in askers.keys() & number.keys() for asker in askers[example]]
    # Queries that share an example are linked too. A chain finds most such pairs where examples are few and so matter.
    return LinkedClusters(numbers, pairs + [pair for chain in askers.values() for pair in pairwise(chain)])


def same_label(rules: str) -> Callable[[str], str]:
    return _trimmed if rules == "paper" else answers.label_key


def counted_as(reply: str, query: Item, dataset: Dataset, rules: str = "standard") -> str:
    """The class or choice that the reply names, or else the reply itself."""
    if rules == "paper":
        return reply
    # A query's label may have no example. Then it is no class, and "ice cream" must not pass for the class `ice`.
    if not query.options and query.answer is not None and answers.label_key(reply) == answers.label_key(query.answer):
        return query.answer if dataset.classes else reply
    return class_named(reply, query.options or dataset.classes) or reply


def is_right(answer: str, query: Item, dataset: Dataset, rules: str = "standard") -> bool:
    """`answer` is what a reply is `counted_as`."""
    # A benchmark of multiple choice may hold open questions too.
    if dataset.task == "open" or (dataset.task == "choice" and not query.options):
        return open_scores(answer, query, rules, "plain", own_data=not dataset.is_preset)["em"] == 1
    # Choices such as "Pp" and "pp" differ by case alone, so only the exact one counts.
    if dataset.task == "choice" and (rules == "standard" or answer.strip() in query.options):
        return answer.strip() == str(query.answer).strip()
    return same_label(rules)(answer) == same_label(rules)(str(query.answer))


def open_scores(reply: str, query: Item, rules: str, paper_rules: str, own_data: bool = False) -> dict[str, float]:
    same: Callable[[str], str]
    if rules == "standard":
        references = query.references
        same = for_words = answers.answer_rule(is_preset=not own_data)
    elif paper_rules == "vizwiz":
        references = query.paper_references
        same = for_words = partial(answers.vqa, vizwiz_quirk=True)
    else:
        references, same, for_words = (str(query.answer),), _trimmed, _without_punctuation
    answered = bool(reply.strip())
    scores = {
        "em": float(answered and same(reply) in map(same, references)),
        "f1": max((_word_f1(for_words(reply), for_words(reference)) for reference in references), default=0.0),
    }
    if len(query.references) == 10:
        for_votes = same if own_data and rules == "standard" else answers.vqa
        matches = list(map(for_votes, query.references)).count(for_votes(reply))
        scores["vqa"] = (0.0, 0.3, 0.6, 0.9, 1.0)[min(matches * answered, 4)]
    return scores


def _trimmed(text: str) -> str:
    return text.strip().lower()


def _without_punctuation(text: str) -> str:
    return text.lower().translate(_NO_PUNCTUATION)


def _word_f1(reply: str, reference: str) -> float:
    said, expected = Counter(reply.split()), Counter(reference.split())
    common = (said & expected).total()
    return 2 * common / (said.total() + expected.total()) if common else 0.0


def weighted_f1(truths: Sequence[str], guesses: Sequence[str], clusters: Clusters = None) -> Estimate:
    """F1 per true class, weighted by its size."""
    return mean_score(f1_per_query(truths, guesses), clusters)


def f1_per_query(truths: Sequence[str], guesses: Sequence[str]) -> np.ndarray:
    """The jackknife's pseudo-values: their mean is the weighted F1, and their spread gives its variance."""
    number = {label: index for index, label in enumerate(dict.fromkeys(truths))}
    true = np.array([number[label] for label in truths])
    guessed = np.array([number.get(label, len(number)) for label in guesses])
    n, right = len(true), true == guessed
    size, named, hits = (np.bincount(values, minlength=len(number) + 1) for values in (true, guessed, true[right]))

    def weighted(size: np.ndarray, named: np.ndarray, hits: np.ndarray) -> np.ndarray:
        return size * 2 * hits / np.maximum(size + named, 1)

    parts = weighted(size, named, hits)
    # Leaving a query out changes only the parts of its true class and of the class that was guessed.
    change = weighted(size[true] - 1, named[true] - right, hits[true] - right) - parts[true]
    change += ~right * (weighted(size[guessed], named[guessed] - 1, hits[guessed]) - parts[guessed])
    values: np.ndarray = parts.sum() / n - (change - change.mean()) * np.sqrt(n / max(1, n - 1))
    return values
