"""The legend and the notes under a table."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from circles.datasets import shortcuts
from circles.evaluation import statistics
from circles.experiments.references import Pair
from circles.experiments.results import Result, Results
from circles.findings import some, warning
from circles.models.usage import money, together
from circles.pipeline import roles
from circles.pipeline.artifacts import NO_MODEL
from circles.pipeline.diagnostics import pool_seen, pool_view_of
from circles.reporting.folds_advice import folds_advice

MARKS = {True: "†", False: "‡"}  # by whether the row is better than its reference
FIXED = "fixed"  # in place of the spread of a value that no seed can change
LISTED = 4  # the most rows that a note lists by name
ENOUGH_SEEDS, MANY_IMAGES = 5, 200  # from the simulations in docs/experiments.md


def queries(results: Results) -> list[str]:
    counts = {}
    for result in sorted((row for row in results.rows if row.is_scored), key=lambda row: len(row.scores)):
        n, groups = len(result.scores), len(set(result.clusters))
        has_subjects = any(query.subject_group for query in result.queries)
        sharing = f" (in {groups} groups)" if has_subjects else f" (on {groups} distinct images)"
        counts[result.dataset] = f"{n} of {results.shown(result.dataset)}" + sharing * (groups < n)
    listed = [counts[name] for name in dict.fromkeys(result.dataset for result in results.rows) if name in counts]
    return [f"Queries: {', '.join(listed)}."] if listed else []


def oracles(results: Results) -> list[str]:
    text = "An oracle reads the query's true label, so its score is an upper bound, and is never marked as the best."
    return [text] * any(result.is_oracle for result in results.rows)


def worst_group_over_seeds(results: Results) -> list[str]:
    text = (
        "The worst group is the one whose mean over the seeds is lowest. Each seed's own worst group can be far lower: "
        "see `per_seed` in the CSV file of the long form."
    )
    return [text] * any(result.shortcut and result.seeds > 1 for result in results.rows)


def of_spreads(over: str, spreads: Collection[str]) -> list[str]:
    """Explains what stands beside the table's values."""
    sentences = {
        f"Mean ± sd over {over}.": any(spread.startswith("±") for spread in spreads),
        "Fixed: no seed can change it, so it ran once.": FIXED in spreads,
    }
    return [sentence for sentence, applies in sentences.items() if applies]


def of_rows(results: Results, long: pd.DataFrame) -> list[str]:
    """Why a row has no score, how often it fell back to neighbours, and the notes of its runs."""
    shown = results.shown
    missing = long[long["note"].notna()].itertuples()
    notes = [f"n/a: {shown(str(row.method))} on {shown(str(row.dataset))}: {row.note}." for row in missing]
    if left_out := results.spec.left_out:
        notes.append(f"Left out for lack of a VLM under `models`: {', '.join(map(shown, left_out))}.")
    if not_selectors := results.spec.not_selectors:
        notes.append(f"Left out, since they choose no examples of their own: {', '.join(map(shown, not_selectors))}.")
    of_runs = []
    for result in (result for result in results.rows if result.runs):
        count, total = result.fallbacks
        if count:
            text = (
                f"{result.where}: {count} of {total} queries had an unusable attribute or caption, and "
                "fell back to neighbours."
            )
            if 2 * count > total:
                advice = (
                    "So this score says little about counterfactual examples. The model's replies are in "
                    "`captions.jsonl`. If it can't write such captions, set `prompts: short`."
                )
                text = str(warning("fallbacks", f"{text} {advice}"))
            notes.append(text)
        for number, of_seed in enumerate(result.each_seed(), 1):
            seed = f", seed {number} of {result.seeds}" if result.seeds > 1 else ""
            everywhere = set.intersection(*(set(run.notes) for run in result.runs))
            of_runs += [(f"{result.where}{'' if note in everywhere else seed}", note) for note in of_seed.runs[0].notes]
    return [*dict.fromkeys(notes), *once_each(of_runs)]


def once_each(notes: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a subject and a note about it, each note once, after all its subjects."""
    subjects: dict[str, dict[str, None]] = {}
    for subject, note in notes:
        subjects.setdefault(note, {})[subject] = None
    return [f"{'; '.join(names)}: {note}" for note, names in subjects.items()]


def of_shortcuts(results: Results) -> list[str]:
    """How strong the shortcut really is in each thinned pool, and which groups have no query."""
    notes = []
    for result in (result for result in results.rows if result.shortcut and result.runs):
        pairs = {(str(item.answer), shortcuts.value_of(item, result.shortcut)) for item in result.data().pool}
        if result.is_scored and (unasked := sorted(pairs - set(result.shortcut_groups))):
            notes.append(
                f"{results.shown(result.dataset)}: the worst group leaves out the groups that have no query: "
                f"{some(f'({label}, {value})' for label, value in unasked)}."
            )
        predictions = result.cells[0].parent(roles.PREDICTIONS)
        if (strength := pool_view_of(predictions).shortcut_strength) is not None:
            typical = shortcuts.typical_values(result.data().pool, result.shortcut)
            pool = pool_seen(predictions, result.data())
            agreeing = np.mean(
                [shortcuts.value_of(item, result.shortcut) == typical[str(item.answer)] for item in pool]
            )
            notes.append(
                f"{results.shown(result.dataset)} at a `shortcut_strength` of {strength:g}: the {result.shortcut} "
                f"agrees with the label in {agreeing:.0%} of the pool's {len(pool):,} examples."
            )
    return list(dict.fromkeys(notes))


def _references(pairs: list[Pair]) -> str:
    """Names the rows that these pairs are tested against."""
    references = [reference for _, reference, _ in pairs if reference]
    several_models = len({row.model for pair in pairs for row in pair[:2] if row}) > 1
    across_models = any(reference and reference.model != result.model for result, reference, _ in pairs)
    one_vlm = len({reference.model for reference in references}) == 1 and references[0].model != NO_MODEL
    names = list(
        dict.fromkeys(
            reference.describe(with_model=several_models and across_models and one_vlm) for reference in references
        )
    )
    if len(names) == 1:
        return names[0]
    if len({reference.method for reference in references}) == 1 and all(
        reference.method != result.method for result, reference, _ in pairs if reference
    ):
        return f"{references[0].shown(references[0].method)} at the same settings"
    return f"its reference ({', '.join(names[:LISTED])}{', ...' * (len(names) > LISTED)})"


def dagger(tests: pd.DataFrame) -> list[str]:
    is_better = set(tests.loc[tests["p_corrected"] < statistics.ALPHA, "difference"] > 0)
    if not is_better:
        return []
    marks = [f"{MARKS[side]} {word}" for side, word in ((True, "Better"), (False, "Worse")) if side in is_better]
    return [
        f"{', '.join(marks)} than {_references(list(tests.index))} on the same queries "
        "(paired test, p below 0.05 after Holm's correction)."
    ]


def of_tests(results: Results, tests: pd.DataFrame) -> list[str]:
    """Why a test is missing, and how large the differences that are not significant may be."""
    return [
        *of_missing_tests(results, tests),
        *_not_significant(results, tests),
        *folds_advice(results, (pair.result for pair in tests.index[tests["p_corrected"] >= statistics.ALPHA])),
        *few_seeds(tests),
    ]


def of_missing_tests(results: Results, tests: pd.DataFrame) -> list[str]:
    notes = []
    if results.spec.absent_reference and (tested := [pair for pair in tests.index if pair.reference]):
        absent = results.shown(results.spec.absent_reference)
        notes.append(f"{absent} is not among these rows, so the tests are against {_references(tested)}.")
    untested: dict[str, list[Result]] = {}
    for result, _, why_not in (pair for pair in tests.index if not pair.reference):
        untested.setdefault(why_not, []).append(result)
    for why_not, rows in untested.items():
        whose = "" if len(rows) == len(tests) else f" for {', '.join(row.where for row in rows[:LISTED])}"
        more = f" and {len(rows) - LISTED} more" if whose and len(rows) > LISTED else ""
        notes.append(f"No test{whose}{more}: {why_not}.")
    return notes


def few_seeds(tests: pd.DataFrame) -> list[str]:
    significant = [pair.result for pair in tests.index[tests["p_corrected"] < statistics.ALPHA]]
    if not any(1 < result.seeds < ENOUGH_SEEDS and len(set(result.clusters)) > MANY_IMAGES for result in significant):
        return []
    text = (
        f"with this many queries and fewer than {ENOUGH_SEEDS} seeds, somewhat more than 5% of chance differences "
        f"are marked. To confirm a small difference, set `seeds: {ENOUGH_SEEDS}`."
    )
    return [str(warning("few-seeds", text))]


def _not_significant(results: Results, tests: pd.DataFrame) -> list[str]:
    """The interval alone says how large such a difference may still be."""
    unclear = tests[tests["p_corrected"] >= statistics.ALPHA]
    if unclear.empty:
        return []
    start = f"Not significant against {_references(list(unclear.index))}"
    if len(unclear) <= LISTED and unclear["dataset"].nunique() == 1:
        several_models = len({result.model for result in results.rows}) > 1
        where = f" on {results.shown(unclear['dataset'].iloc[0])}" * (tests["dataset"].nunique() > 1)
        differences = (
            f"{pair.result.describe(with_model=several_models)} {test['difference']:+.1f}{where} (95% interval "
            f"{test['low']:+.1f} to {test['high']:+.1f})"
            for pair, test in zip(unclear.index, unclear.to_dict("records"), strict=True)
        )
        return [f"{start}: {', '.join(differences)}."]
    # A list of every difference would be longer than the table. The tests' CSV file has them all.
    spans = (
        f"{rows['low'].min():+.1f} to {rows['high'].max():+.1f}"
        + f" on {results.shown(str(dataset))}" * (tests["dataset"].nunique() > 1)
        for dataset, rows in unclear.groupby("dataset", sort=False)
    )
    return [
        f"{start}: {len(unclear)} of {tests['p'].count()} differences, whose 95% intervals span {', '.join(spans)}."
    ]


def of_data(results: Results) -> list[str]:
    """The notes on the data sets, without the list of files that some notes end with."""
    notes = (
        (results.shown(result.dataset), note.partition(":\n")) for result in results.rows for note in result.data_notes
    )
    return once_each((dataset, f"{head}{'.' if listed else ''}") for dataset, (head, listed, _) in notes)


def of_usage(results: Results) -> list[str]:
    """Notes on the models' replies, and on what the replies cost."""
    prices = results.spec.prices
    lines = once_each(
        (result.where, note)
        for result in results.rows
        for tally in together(result.replies.values()).values()
        for note in tally.notes()
    )
    shared = {place: tally for result in results.rows for place, tally in result.replies.items()}
    for name, tally in together(shared.values()).items():
        model = results.shown(name)
        if tally.uncounted:
            what = "tokens and cost are" if name in prices else "tokens are"
            lines.append(
                f"{model}: its server reported no `usage` for {tally.uncounted:,} of {tally.replies:,} replies, so "
                f"{what} unknown."
            )
        elif (amount := tally.cost(prices)) is not None:
            lines.append(
                f"{model}: these answers cost {money(amount)}, for {tally.prompt_tokens:,} tokens of prompts and "
                f"{tally.completion_tokens:,} of replies. That includes replies stored by earlier runs."
            )
    return lines
