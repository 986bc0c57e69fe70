"""Checks that a loaded data set can give a meaningful score. The loader calls these checks."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace

from circles.datasets import names
from circles.datasets.items import Dataset, Item
from circles.findings import Finding, doubt, note, some, stop, warning

MANY_CLASSES = 10
# Conflicting labels are a pattern, and no slip, once they affect this many images and this share of all images.
MANY_CONFLICTS, CONFLICT_SHARE = 3, 0.1


def check_classes(dataset: Dataset) -> list[Finding]:
    """Checks that the labels of the pool and of the queries look like one set of classes."""
    if dataset.task != "classification":
        return []
    pool_labels = Counter(item.answer for item in dataset.pool)
    query_labels = {query.answer for query in dataset.queries if query.answer is not None}
    labels = sorted(map(str, {*pool_labels, *query_labels}))
    findings = []
    if names.all_splits(labels):
        findings.append(
            doubt(
                "split-classes",
                f"every class is a split's name ({some(labels)}), so the labels are probably elsewhere. Put class "
                "folders inside the splits, or give a table of labels as the data, with `columns: {label: NAME}`.",
            )
        )
    elif pool_labels and query_labels and not query_labels & {*pool_labels, *dataset.classes}:
        findings.append(
            doubt(
                "no-shared-labels",
                f"no query's label ({some(sorted(query_labels), 3)}) has an example "
                f"({some(map(str, pool_labels), 3)}). Probably the splits spell their labels differently, or these "
                "are free answers, which need `task: open`.",
            )
        )
    singles = sum(count == 1 for count in pool_labels.values())
    if len({*labels, *dataset.classes}) == 1:
        findings.append(
            doubt(
                "one-class",
                f"the only class is {min([*labels, *dataset.classes])!r:.60}, so every answer would be that. Add "
                "examples of another class, or name the others with `classes: [NAME, NAME]`.",
                "one class is meant",
            )
        )
    elif singles >= max(MANY_CLASSES, 0.9 * len(pool_labels)) and len(query_labels) < len(pool_labels) / 2:
        findings.append(
            warning(
                "single-examples",
                f"{singles:,} of {len(pool_labels):,} classes have a single example. If these are ids or free text, "
                "name another column with `columns: {label: NAME}`, or set `task: open`.",
            )
        )
    return findings


def check_conflicts(dataset: Dataset) -> list[Finding]:
    """Reports the images that have several labels."""
    if not (conflicts := list(_conflicts(dataset).values())):
        return []
    shown = "; ".join(some((f"{label!r} ({item_id})" for label, item_id in ids.items()), 3) for ids in conflicts[:2])
    subject = "1 image comes" if len(conflicts) == 1 else f"{len(conflicts):,} images come"
    text = f"{subject} under several labels, such as {shown}."
    images = {item.digest for item in (*dataset.pool, *dataset.queries)}
    if len(conflicts) >= max(MANY_CONFLICTS, CONFLICT_SHARE * len(images)):
        advice = "circles gives an image one label. Keep one, or ask a question of yes or no for each label."
        return [doubt("label-conflicts", f"{text} {advice}", "such images are to be examples, and never scored")]
    return [warning("label-conflicts", f"{text} Such an image is never scored. Keep one label.")]


def withhold_scores(dataset: Dataset) -> list[Finding]:
    """Removes the label of each query that can't be scored fairly. Such a query still gets a prediction.

    That is a query that is also in the pool, or whose subject is, or whose image has several labels, or whose label
    circles predicted.
    A preset's queries all keep their labels, so that its scores stay comparable with published ones.
    """
    total, unlabelled = len(dataset.queries), sum(query.answer is None for query in dataset.queries)
    images = {query.copy_group for query in dataset.queries}
    examples = [] if dataset.has_folds else dataset.pool  # a fold's examples hold none of its groups
    in_pool = {_leak_key(item) for item in examples if item.copy_group in images}
    scored = [query for query in dataset.queries if query.answer is not None]
    copied = [query.id for query in scored if _leak_key(query) in in_pool]
    subjects = {item.subject_group for item in examples} - {""}
    related = [query.id for query in scored if query.subject_group in subjects and _leak_key(query) not in in_pool]
    predicted = [query.id for query in scored if query.label_source == "predicted"]
    findings = []
    if related:
        text = f"{len(related):,} of {total:,} queries have their group in the pool, and so are not scored"
        findings.append(note("grouped-queries", f"{text}: {some(related, 3)}."))
    if copied:
        text = f"{len(copied):,} of {total:,} queries have their image, or a copy of it, and their question in the pool"
        findings.append(
            warning("copied-queries", f"{text}. They are scored, as the official split has it.")
            if dataset.is_preset
            else note("copied-queries", f"{text}, and so are not scored: {some(copied, 3)}.")
        )
    if not dataset.is_preset:
        conflicts, withheld = _conflicts(dataset), {*copied, *related, *predicted}
        dataset.queries = [
            replace(query, answer=None, references=(), paper_references=())
            if query.id in withheld or (query.digest, query.question) in conflicts
            else query
            for query in dataset.queries
        ]
        if related and all(query.answer is None for query in dataset.queries):
            text = "every labelled query has its group in the pool, so none is left to score."
            findings = [stop("grouped-queries", f"{text} To divide all rows anew by their groups, add `folds: 5`.")]
        elif copied and all(query.answer is None for query in dataset.queries):
            fix = "Remove the copies from the training split, or give that split alone as the data, to have it divided."
            findings = [stop("copied-queries", f"{text}, so none is left to score. {fix}")]
    if predicted:
        text = f"{len(predicted):,} of {total:,} queries have a label that circles predicted, and so are not scored."
        findings.append(
            warning("predicted-queries", f"{text} To confirm one, write yes in a column called `reviewed`.")
        )
    known = {None, *dataset.classes}
    if dataset.classes and (unknown := sum(query.answer not in known for query in dataset.queries)):
        text = f"{unknown:,} of {total:,} queries have a label that no example has."
        findings.append(warning("untaught-labels", text))
    if unlabelled:
        text = f"{unlabelled:,} of {total:,} queries have no label: they get predictions and no score."
        findings.append(note("unlabelled-queries", text))
    return findings


def _leak_key(item: Item) -> Hashable:
    """An example gives away a query's answer if both have the same key."""
    return item.copy_group, " ".join(item.question.casefold().split()).rstrip("?. "), frozenset(item.options)


def _conflicts(dataset: Dataset) -> dict[tuple[str, str], dict[str, str]]:
    """For each (digest, question) with several labels: each of the labels, with the id of an item that has it."""
    if dataset.task != "classification":
        return {}
    items = [item for item in (*dataset.pool, *dataset.queries) if item.answer is not None]
    counts = Counter(item.digest for item in items)
    labels: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for item in items:
        if counts[item.digest] > 1:
            labels[item.digest, item.question].setdefault(str(item.answer), item.id)
    return {key: ids for key, ids in labels.items() if len(ids) > 1}
