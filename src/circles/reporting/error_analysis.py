"""Where a method is right and wrong: per class, per column of the data, and query by query against its reference."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from circles.datasets.answers import open_answer
from circles.datasets.items import divides_into_groups
from circles.experiments.references import pairs
from circles.experiments.results import Result, Results, main_metric, mean_per_cent
from circles.experiments.view import ANALYSES, Detail
from circles.pipeline import roles
from circles.pipeline.stages.sources import entry_of
from circles.reporting import long_tables
from circles.reporting.long_tables import BETWEEN_SEEDS
from circles.reporting.privacy import private_columns

MOST_GROUPS_SHOWN = 40  # under a table; `.groups.csv` has any number
Rows = Iterator[tuple[Any, ...]]


def _frame(results: Results, columns: list[str], per_result: Iterable[tuple[Result, Rows]]) -> pd.DataFrame:
    """Puts each result's names before its rows, and its varied settings after them."""
    varied = long_tables.varied_columns(results.rows)
    rows = [
        [result.dataset, result.model, result.method, *row, *map(result.varied.get, varied)]
        for result, result_rows in per_result
        for row in result_rows
    ]
    # A user's parameter may have the name of one of these columns, such as `count`.
    names = [*long_tables.NAMES, *columns, *(f"{key}_setting" if key in columns else key for key in varied)]
    return pd.DataFrame(rows, columns=names, dtype=object)


def _per_result(results: Results, rows: Callable[[Result], Rows]) -> list[tuple[Result, Rows]]:
    return [(result, rows(result)) for result in results.rows if result.is_scored]


def predicted_labels(result: Result) -> list[list[str]]:
    """For each run and labelled query, the label that the answer counts as, or the answer if it matches no label."""
    normalise = result.same_label
    if result.task == "open" and result.cells[0].settings.scoring == "standard":
        normalise = open_answer
    normalise, labels = cache(normalise), labels_of(result)
    spellings = {normalise(label): label for label in reversed([*labels, *result.data().classes])}

    def counted_as(answer: str, label: str, right: float) -> str:
        if right:
            return label
        # A wrong choice may differ from the right one by case alone, and must not be given the right spelling.
        return (
            answer.strip()
            if normalise(answer) == normalise(label)
            else spellings.setdefault(normalise(answer), answer.strip())
        )

    return [
        list(map(counted_as, result.answers(run), labels, run.per_query[main_metric(result.task)]))
        for run in result.runs
    ]


def labels_of(result: Result) -> list[str]:
    """Each labelled query's label. Labels that `scoring` can't tell apart get the same spelling."""
    spellings: dict[str, str] = {}
    normalise = cache(result.same_label) if result.task == "classification" else str
    return [spellings.setdefault(normalise(str(query.answer)), str(query.answer)) for query in result.queries]


def class_scores(result: Result) -> Rows:
    """Yields each label with its number of queries, precision, recall and F1, as means over the seeds and repeats."""
    if result.task != "classification":
        return
    labels = labels_of(result)
    sizes = Counter(labels)
    # An array of texts would give every answer the room of the longest, so the classes are numbered.
    numbers = {label: number for number, label in enumerate(sorted(sizes))}
    true, per_run = np.array([numbers[label] for label in labels]), []
    for answers in predicted_labels(result):
        # scikit-learn has these three, but importing it would double the time of every table's job.
        predicted = np.array([numbers.get(answer, len(numbers)) for answer in answers])
        support, named, hits = (
            np.bincount(values, minlength=len(numbers) + 1)[:-1]
            for values in (true, predicted, true[true == predicted])
        )
        per_run.append([hits / np.maximum(named, 1), hits / support, 2 * hits / (support + named)])
    for label, means in zip(numbers, 100 * np.mean(per_run, axis=0).T, strict=True):
        yield label, sizes[label], *means


def classes(results: Results) -> pd.DataFrame:
    scores = ["precision", "recall", "f1"]
    return _frame(results, ["label", "n", *scores], _per_result(results, class_scores)).astype(
        dict.fromkeys(scores, float)
    )


def _confusions(result: Result) -> Rows:
    labels = labels_of(result)
    counts = Counter(pair for answers in predicted_labels(result) for pair in zip(labels, answers, strict=True))
    for pair in sorted(counts, key=lambda pair: (pair[0] == pair[1], -counts[pair], pair)):
        yield *pair, counts[pair]


def confusions(results: Results) -> pd.DataFrame:
    """The confusion matrix in long form, with the commonest mistakes first."""
    return _frame(results, ["label", "prediction", "count"], _per_result(results, _confusions))


def private_columns_of(result: Result) -> set[str]:
    return private_columns(entry_of(result.cells[0].parent(roles.ITEMS)), result.data())


def grouping_columns(result: Result) -> dict[str, list[str]]:
    """The extra columns that divide the labelled queries into groups. Repeated questions count as such a column."""
    rows = [dict(query.extras) for query in result.queries]
    columns = {
        name: [row.get(name, "") for row in rows] for name in dict.fromkeys(name for row in rows for name in row)
    }
    questions = [query.question for query in result.queries]
    if 1 < len(set(questions)) <= len(questions) / 2:
        columns["question"] = questions
    columns = {name: values for name, values in columns.items() if divides_into_groups(values)}
    if result.shortcut:
        columns[_pairs_column(result)] = list(map(", ".join, result.shortcut_groups))
    return columns


def _pairs_column(result: Result) -> str:
    return f"label and {result.shortcut}"


def by_shortcut(results: Results) -> list[Detail]:
    """For each data set with a shortcut and few enough groups, every row's accuracy per pair of label and value."""
    by_dataset: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    several_models = len({result.model for result in results.rows}) > 1
    for result in (result for result in results.rows if result.shortcut and result.is_scored):
        for column, group, _, value, low, high, n in group_scores(result):
            if column == _pairs_column(result):
                row = by_dataset[result.dataset][group]
                row |= {column.capitalize(): group, "Queries": str(n)}
                row[result.describe(with_model=several_models)] = f"{value:.0f} ({low:.0f} to {high:.0f})"
    return [
        (f"Accuracy per group on {results.shown(dataset)}, with 95% intervals", pd.DataFrame(rows.values()).fillna(""))
        for dataset, rows in by_dataset.items()
        if len(rows) <= MOST_GROUPS_SHOWN
    ]


def group_scores(result: Result, without: Collection[str] = ()) -> Rows:
    """Yields the column, group and metric, the estimate with its interval, and the number of queries."""
    scores = {metric: result.per_seed(metric) for metric in result.runs[0].per_query}
    for column, values in grouping_columns(result).items():
        if column in without:
            continue
        members = defaultdict(list)
        for index, value in enumerate(values):
            members[value].append(index)
        for value, indices in sorted(members.items()):
            for metric, rows in scores.items():
                yield (
                    column,
                    value,
                    metric,
                    *mean_per_cent(rows[:, indices], result.clusters[indices]).estimate,
                    len(indices),
                )


def groups(results: Results) -> pd.DataFrame:
    estimate = ["value", "low", "high"]
    frame = _frame(results, ["column", "group", "metric", *estimate, "n"], _per_result(results, group_scores))
    return frame.astype(dict.fromkeys(estimate, float))


def _wins(result: Result, reference: Result) -> Rows:
    answers, reference_answers = (
        list(map(BETWEEN_SEEDS.join, zip(*map(row.answers, row.runs), strict=True))) for row in (result, reference)
    )
    shared = sorted(zip(result.outcomes(reference), *result.shared_with(reference), strict=True))
    for outcome, ours, theirs in (entry for entry in shared if entry[0]):
        query, name = result.queries[ours], "win" if outcome > 0 else "loss"
        yield (
            long_tables.against(result, reference),
            name,
            query.id,
            query.answer,
            answers[ours],
            reference_answers[theirs],
        )


def wins(results: Results) -> pd.DataFrame:
    per_result = [(result, _wins(result, reference)) for result, reference, _ in pairs(results) if reference]
    return _frame(results, ["against", "outcome", "id", "label", "prediction", "reference_prediction"], per_result)


FILES = dict(zip(ANALYSES, (classes, confusions, groups, wins), strict=True))
