"""Makes queries of a data set's labelled items, by `holdout` or by `folds`, and tells the user about them."""

from collections import Counter

from circles.datasets import groups, splits
from circles.datasets.items import Dataset
from circles.findings import Finding, note, some, stop, warning

TWO_NEEDED = "A class needs two different images, from different groups."


def join_splits(dataset: Dataset) -> None:
    if labelled := [query for query in dataset.queries if query.answer is not None]:
        dataset.findings.append(note("splits", "Because of `folds`, the data's own split is not used."))
        dataset.pool, dataset.queries = (
            dataset.pool + labelled,
            [query for query in dataset.queries if query.answer is None],
        )


def make_folds(dataset: Dataset, count: int, seed: int) -> None:
    # A prediction was made with the other labels in the pool, so it would give away those of the queries.
    pool, by_label = (
        [item for item in dataset.pool if item.label_source != "predicted"],
        dataset.task == "classification",
    )
    sampled = [item for item in pool if item.label_source == "sampled"]
    if not sampled:
        dataset.findings.append(no_queries(dataset))
        return
    if (available := groups.count(pool)) < count:
        fix = f"Set `folds: {available}`" if available > 1 else "Correct `group`, or add images"
        text = f"`folds: {count}` needs as many independent images or groups, but it has {available}. {fix}."
        dataset.findings.append(stop("folds", text))
        return
    unscored, predicted = len(pool) - len(sampled), len(dataset.pool) - len(pool)
    dataset.pool = splits.with_folds(pool, count, seed, by_label)
    dataset.queries = [item for item in dataset.pool if item.label_source == "sampled"] + dataset.queries
    text = f"{len(sampled):,} labelled items are each a query once, against the other folds"
    text += f" (folds {count}, seed {seed})."
    text += f" {unscored:,} reviewed labels are no random sample, and so are only examples." * bool(unscored)
    text += f" {predicted:,} labels that circles predicted are left out." * bool(predicted)
    dataset.findings.append(note("folds", text))
    folds_of = Counter(label for label, _ in {(item.answer, item.fold) for item in dataset.pool})
    if by_label and (alone := sorted(repr(label) for label, folds in folds_of.items() if folds == 1)):
        text = f"all items of {some(alone)} lie in one fold, and so are asked with no example of their class."
        report = stop if len(alone) == len(folds_of) else warning
        dataset.findings.append(report("class-in-one-fold", f"{text} {TWO_NEEDED}"))


def keep_one_split(dataset: Dataset) -> None:
    has_training = any((dataset.root / item.image).exists() for item in dataset.pool)
    dataset.findings.append(
        note("one-split", f"Because of `holdout`, only the {'training' if has_training else 'test'} split is used.")
    )
    dataset.pool, dataset.queries = dataset.pool if has_training else dataset.queries, []


def hold_out(dataset: Dataset, fraction: float, seed: int) -> None:
    by_label = dataset.task == "classification"
    if copied := sum(bool(item.group) for item in dataset.pool):
        dataset.findings.append(
            note("copies", f"{copied:,} items are resized or recompressed copies, and stay on one side.")
        )
    # Only a sampled label can be a query. An image with any other label stays in the pool, and so does its group.
    staying = {item.split_group for item in dataset.pool if item.label_source != "sampled"}
    eligible = [item for item in dataset.pool if item.split_group not in staying]
    _, held = splits.hold_out(eligible, fraction, seed, by_label)
    held_ids = {item.id for item in held}
    dataset.pool = [item for item in dataset.pool if item.id not in held_ids]
    if by_label and held and (unasked := {item.answer for item in dataset.pool} - {item.answer for item in held}):
        labels = some(sorted(map(repr, unasked)))
        text = f"there is no query for {labels}, so the scores leave that out. {TWO_NEEDED}"
        dataset.findings.append(warning("class-without-query", text))
    dataset.queries = held + dataset.queries
    dataset.findings.append(
        note("held-out", f"{len(held):,} labelled items are held out as queries (holdout {fraction}, seed {seed}).")
    )


def no_queries(dataset: Dataset) -> Finding:
    if all(item.label_source == "sampled" and item.subject_group for item in dataset.pool):
        cause = (
            f"it has no queries, since none of its {groups.count(dataset.pool):,} groups can be spared as examples. A "
            "group is a subject, such as a patient, and not a class. Correct `group`, or add further subjects."
        )
    elif all(item.label_source == "sampled" for item in dataset.pool):
        cause = "it has no queries. Add a test split, or more images that are no copies of each other."
    else:
        cause = (
            "it has no queries, since labels that circles predicted or chose for review are never held out. Add "
            "labels for a random sample of the images."
        )
    return stop("no-queries", f"{cause} If it is only for `ask` and `label`, set `holdout: 0`.")
