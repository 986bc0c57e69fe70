"""The metrics of a table of selections, with their estimates and paired tests. docs/selection.md defines them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from circles.evaluation import statistics, worst_group
from circles.experiments.paired_tests import Outcome, corrected
from circles.experiments.references import Pair, pairs
from circles.experiments.results import Measure, Measures, Result, Results, mean_per_cent, per_cent

OF_EXAMPLES, OF_STAND_INS, OF_COUNTERFACTUALS = "Examples", "Stand-in", "Counterfactuals"


class Metric(NamedTuple):
    diagnostic: str  # which gives its value for each query
    group: str
    is_better_if_higher: bool = True  # or else it only describes the examples
    is_of_worst_group: bool = False


METRICS = {
    "precision": Metric("precision", OF_EXAMPLES),
    "coverage": Metric("answer_among_examples", OF_EXAMPLES),
    "reciprocal_rank": Metric("reciprocal_rank", OF_EXAMPLES),
    "variety": Metric("variety", OF_EXAMPLES, is_better_if_higher=False),
    "rices_overlap": Metric("rices_overlap", OF_EXAMPLES, is_better_if_higher=False),
    "vote": Metric("vote", OF_STAND_INS),
    "ridge": Metric("ridge", OF_STAND_INS),
    "vote_worst_group": Metric("vote", OF_STAND_INS, is_of_worst_group=True),
    "ridge_worst_group": Metric("ridge", OF_STAND_INS, is_of_worst_group=True),
    "has_other_value": Metric("examples_differ_in_attribute", OF_COUNTERFACTUALS),
    "has_new_value": Metric("examples_have_new_value", OF_COUNTERFACTUALS),
    "keeps_others": Metric("examples_keep_others", OF_COUNTERFACTUALS),
    "exact_counterfactual": Metric("examples_are_exact", OF_COUNTERFACTUALS),
}


def _per_seed(result: Result, metric: Metric) -> np.ndarray:
    """A row per seed and a column per labelled query. A query is NaN if the metric applies to it under no seed."""
    values = result.diagnostic(metric.diagnostic)[:, [query.answer is not None for query in result.data().queries]]
    if metric.group != OF_COUNTERFACTUALS:  # a selector must not gain by giving its hard queries no examples
        return np.nan_to_num(values)
    # Where only some seeds give a query a value, their mean stands for the other seeds.
    return np.where(np.isnan(values), np.ma.masked_invalid(values).mean(axis=0).filled(np.nan), values)


def measures(result: Result) -> Measures:
    found = {}
    for name, metric in METRICS.items() if result.is_scored else ():
        values = _per_seed(result, metric)
        applies = ~np.isnan(values[0])
        if metric.is_of_worst_group and result.shortcut:
            lowest = worst_group.lowest(values, statistics.numbered(result.shortcut_groups), result.clusters)
            found[name] = Measure(per_cent(lowest), len(applies))
        elif applies.any() and not metric.is_of_worst_group:
            found[name] = mean_per_cent(values[:, applies], result.clusters[applies])
    return found


def paired_tests(results: Results) -> dict[tuple[Pair, str], Outcome]:
    """The test of each row against its reference, by metric. Each metric gets its own Holm correction."""
    families: dict[str, dict[tuple[Pair, str], Outcome]] = defaultdict(dict)
    keys = []
    for pair in pairs(results):
        for name, outcome in _tests(pair.result, pair.reference) if pair.reference else ():
            families[name][pair, name] = outcome
            keys.append((pair, name))
    outcomes = {key: outcome for family in families.values() for key, outcome in corrected(family).items()}
    return {key: outcomes[key] for key in keys}


def _tests(result: Result, reference: Result) -> Iterator[tuple[str, Outcome]]:
    ours, theirs = result.shared_with(reference)
    for name, metric in METRICS.items():
        if name == "rices_overlap":  # it is a comparison already
            continue
        scores, others = _per_seed(result, metric)[:, ours], _per_seed(reference, metric)[:, theirs]
        both = ~np.isnan(scores[0] + others[0])
        paired = scores[:, both], others[:, both], result.clusters_beside([reference])[ours][both]
        if metric.is_of_worst_group and result.shortcut:
            groups = statistics.numbered(result.shortcut_groups)[ours]
            yield name, Outcome.of(*worst_group.paired(*paired, groups), len(groups))
        elif len(set(paired[2])) > 1 and not metric.is_of_worst_group:
            yield name, Outcome.of(*statistics.paired(*paired), int(both.sum()))
