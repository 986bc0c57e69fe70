"""The results of an experiment's cells."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from circles.datasets import shortcuts
from circles.datasets.items import Dataset, Item, Task
from circles.evaluation import own_metric, statistics, worst_group
from circles.evaluation.metrics import clusters_of, f1_per_query, same_label
from circles.evaluation.statistics import Clusters, Estimate
from circles.experiments.names import Names
from circles.models.usage import Tally
from circles.pipeline import roles
from circles.pipeline.answer_prompt import AnswerSettings
from circles.pipeline.artifacts import LINKS, AnyArtifact, Artifact, stage_named
from circles.pipeline.calls import MethodSettings
from circles.pipeline.records import Metrics
from circles.pipeline.stages import listed, weights
from circles.pipeline.stages.experiments import CellList, ListedRow
from circles.pipeline.stages.items import facts_of, read_dataset
from circles.pipeline.stages.thumbnails import THUMBNAILS

UNKNOWN = "unknown"
WORST_GROUP = "worst_group"


class Measure(NamedTuple):
    estimate: Estimate
    n: int


Measures = dict[str, Measure]


@dataclass(frozen=True, eq=False)
class Result:
    """One row of an experiment."""

    dataset: str
    model: str
    method: str
    varied: dict[str, Any]
    task: Task
    cells: list[AnyArtifact]  # the metrics of each repeat, seed by seed
    runs: list[Metrics]  # their content; none if there is an obstacle
    data: Callable[[], Dataset]
    shown: Names
    seeds: int = 1
    seeds_asked: int = 1
    obstacle: str = ""  # why there is no score
    data_notes: Sequence[str] = ()
    replies: Mapping[str, Tally] = field(default_factory=dict)  # by the artifact that asked for them
    cost: float | None = None  # of the replies, if the model has a price
    shortcut: str = ""  # the data set's column that may stand in for the label
    is_oracle: bool = False  # the queries' true labels have a part in its answers, so its score is an upper bound
    only_for_study: bool = False  # a placebo, a corrupted pool, or selections that exist only for these queries
    own_metric: str = ""  # the name of the user's metric
    latency: float | None = None  # the seconds of one query's model calls, if they were timed

    @property
    def labels(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "model": self.model, "method": self.method, **self.varied}

    @property
    def predictions(self) -> str:
        return self.cells[0].parent(roles.PREDICTIONS).output.as_posix()

    @property
    def main_metric(self) -> str:
        """The one that is tested."""
        return self.own_metric or main_metric(self.task)

    @property
    def is_scored(self) -> bool:
        return bool(self.runs and self.runs[0].ids)

    @property
    def is_fixed(self) -> bool:
        """Whether several seeds were asked for, but no seed can change this row."""
        return bool(self.runs) and self.seeds < self.seeds_asked

    @property
    def same_label(self) -> Callable[[str], str]:
        return same_label(self.cells[0].settings.scoring)

    @cached_property
    def queries(self) -> list[Item]:
        """The queries that have a label, and so a score."""
        return [query for query in self.data().queries if query.answer is not None]

    @cached_property
    def clusters(self) -> np.ndarray:
        return clusters_of(self.queries, self.links)

    @property
    def links(self) -> list[tuple[str, str]]:
        return [link for run in self.runs for link in run.links]

    def clusters_beside(self, others: Iterable["Result"]) -> np.ndarray:
        """The clusters for a comparison, in which the examples of any of the rows link queries."""
        links = [link for other in others for link in other.links]
        return clusters_of(self.queries, self.links + links) if links else self.clusters

    @cached_property
    def shortcut_groups(self) -> list[tuple[str, str]]:
        """Each labelled query's label and its value of the shortcut."""
        return [(str(query.answer), shortcuts.value_of(query, self.shortcut)) for query in self.queries]

    def answers(self, run: Metrics) -> list[str]:
        """The answers to the labelled queries."""
        return [text for query, text in zip(self.data().queries, run.answers, strict=True) if query.answer is not None]

    def each_seed(self) -> list["Result"]:
        repeats = len(self.cells) // self.seeds
        parts = [slice(start, start + repeats) for start in range(0, len(self.cells), repeats)]
        return [replace(self, cells=self.cells[part], runs=self.runs[part], seeds=1) for part in parts]

    def per_seed(self, metric: str | None = None) -> np.ndarray:
        """A row per seed and a column per labelled query, averaged over the repeats."""
        metric = metric or self.main_metric
        values = [run.per_query.get(metric) or self._shares_of_f1(run) for run in self.runs]
        averaged: np.ndarray = np.reshape(values, (self.seeds, -1, len(values[0]))).mean(axis=1)
        return averaged

    def diagnostic(self, name: str) -> np.ndarray:
        """A row per run and a column per query, labelled or not. It is NaN where the diagnostic does not apply."""
        return np.array([run.diagnostics.get(name) or [None] * len(run.tokens) for run in self.runs], float)

    @property
    def fallbacks(self) -> tuple[int, int]:
        """In the first run: how many queries had an unusable attribute or caption, and how many needed one."""
        flags = [flag for flag in self.runs[0].diagnostics.get("fallbacks", ()) if flag is not None]
        return int(sum(flags)), len(flags)

    def _shares_of_f1(self, run: Metrics) -> list[float]:
        same = self.same_label
        return list(
            f1_per_query([same(str(query.answer)) for query in self.queries], list(map(same, self.answers(run))))
        )

    @cached_property
    def scores(self) -> np.ndarray:
        """The score of each labelled query, averaged over the seeds and repeats."""
        return np.mean([run.per_query[self.main_metric] for run in self.runs], axis=0)

    @property
    def tokens(self) -> np.ndarray:
        """The tokens of each query. NaN where a server did not count them."""
        counts = np.array([run.tokens for run in self.runs], float).mean(axis=0)
        return counts * np.nan if any(tally.uncounted for tally in self.replies.values()) else counts

    @cached_property
    def price(self) -> float | None:
        """The cost of one query, at the row's mean price per token. `cost` also covers the tuning of `auto`."""
        if not self.tokens.mean():
            return 0
        billed = sum(tally.prompt_tokens + tally.completion_tokens for tally in self.replies.values())
        return None if self.cost is None else self.cost / max(1, billed) * float(self.tokens.mean())

    def shared_with(self, other: "Result") -> tuple[np.ndarray, np.ndarray]:
        """The positions of the shared queries in this row and in the other."""
        places = {id: index for index, id in enumerate(other.runs[0].ids)}
        shared = [(index, places[id]) for index, id in enumerate(self.runs[0].ids) if id in places]
        ours, theirs = np.array(shared, int).reshape(-1, 2).T
        return ours, theirs

    def paired_with(self, other: "Result") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Both rows' scores on the queries that they share, and those queries' clusters."""
        ours, theirs = self.shared_with(other)
        return self.per_seed()[:, ours], other.per_seed()[:, theirs], self.clusters_beside([other])[ours]

    def outcomes(self, other: "Result") -> np.ndarray:
        """Per shared query: 1 for a win, -1 for a loss, or 0. Over seeds, the row that is right more often wins."""
        ours, theirs = self.shared_with(other)
        signs: np.ndarray = np.sign((self._rightness[ours] - other._rightness[theirs]).round(9))
        return signs

    @cached_property
    def _rightness(self) -> np.ndarray:
        """How often each labelled query is right. With a user's metric, that takes the full score."""
        return np.mean([np.equal(run.per_query[self.main_metric], 1) for run in self.runs], axis=0)

    def named(self, with_model: bool = True) -> str:
        """The row's name in CSV files."""
        settings = [f"{key}={value}" for key, value in self.varied.items()]
        return " ".join([*([self.model] if with_model else []), self.method, *settings])

    def describe(self, with_model: bool = True) -> str:
        """The row's name for readers, made of display names."""
        return " ".join([*([self.shown(self.model)] if with_model else []), self.shown.row(self.method, self.varied)])

    @property
    def where(self) -> str:
        return f"{self.describe()} on {self.shown(self.dataset)}"


class Results:
    """An experiment's spec, with the result of each row."""

    def __init__(self, artifact: Artifact[CellList, None], uses_own_metric: bool = True) -> None:
        self.artifact, self.spec, self._uses_own_metric = artifact, artifact.settings, uses_own_metric
        self.shown = Names(self.spec.display_names, self.spec.name, self.spec.methods, self.spec.rows)
        self._dataset = cache(read_dataset)

    @cached_property
    def rows(self) -> list[Result]:
        return list(map(self._result, self.spec.rows))

    @cached_property
    def parts(self) -> dict[str, "Results"]:
        """In the verdict, the results of each experiment, as far as it has run, by the paper's metrics."""
        parts = {
            part.name: Results(replace(self.artifact, settings=part), uses_own_metric=False) for part in self.spec.parts
        }
        for part in parts.values():
            part._dataset = self._dataset
        return parts

    @property
    def title(self) -> str:
        name, title = self.spec.name, self.spec.title
        numbered = re.fullmatch(r"(table|figure)(\d+)", name)
        return f"{numbered[1].title()} {numbered[2]}: {title}" if numbered and title != name else title

    @property
    def own_metric(self) -> str:
        """The name of the user's metric, if the config has one."""
        if not self._uses_own_metric:
            return ""
        cells = (self.artifact.inputs.get(row.metrics[0]) for row in self.spec.rows[:1] if row.metrics)
        return next((own_metric.name_of(cell.settings.own) for cell in cells if cell and cell.settings.own), "")

    @property
    def main_metrics(self) -> list[str]:
        """The metrics that are tested, over all kinds of data set."""
        return [self.own_metric] if self.own_metric else ["acc", "em"]

    @property
    def has_chosen_ids(self) -> bool:
        return self.artifact.has(THUMBNAILS) and bool(self.artifact.parent(THUMBNAILS).settings.ids)

    def _result(self, row: ListedRow) -> Result:
        cells = [self.artifact.inputs[place] for place in row.metrics]
        abouts, items = [cell.about() for cell in cells], cells[0].parent(roles.ITEMS)
        facts, obstacle = facts_of(items), next(filter(None, (about.not_applicable for about in abouts)), "")
        if self.spec.needs == "questions" and not facts.varied_questions:
            obstacle = "every item has the same question"
        runs = [] if obstacle else [cell.read() for cell in cells]
        replies = {place: tally for about in abouts for place, tally in about.replies.items()}
        costs = [tally.cost(self.spec.prices) for tally in replies.values()]
        return Result(
            row.dataset,
            row.model,
            row.method,
            row.varied,
            facts.task,
            cells,
            runs,
            partial(self._dataset, items),
            self.shown,
            row.seeds,
            self.spec.seeds,
            obstacle,
            facts.notes,
            replies,
            sum(filter(None, costs)) if self.spec.prices and runs and None not in costs else None,
            facts.shortcut,
            row.is_oracle,
            _is_only_for_study(cells[0]),
            self.own_metric,
            _latency(abouts[0].replies, len(runs[0].tokens)) if runs else None,
        )


def _is_only_for_study(cell: AnyArtifact) -> bool:
    for artifact in cell.lineage(links=LINKS):
        settings = artifact.settings
        if artifact.stage is listed.STAGE or (isinstance(settings, AnswerSettings) and settings.shuffle_labels):
            return True
        if isinstance(settings, MethodSettings):
            studied = settings.random_counterfactuals, settings.shuffled_captions, settings.pool.shortcut_strength
            if settings.pool.label_noise or any(value is not None for value in studied):
                return True
    return False


def _latency(replies: Mapping[str, Tally], queries: int) -> float | None:
    """As if one query's calls came one after the other. A strategy's trials on the pool are no part of a query."""
    tallies = [tally for place, tally in replies.items() if not stage_named(place.partition("/")[0]).of_pool]
    if not all(tally.timed for tally in tallies):
        return None
    return sum(tally.milliseconds / tally.timed * tally.replies for tally in tallies) / 1000 / max(1, queries)


def main_metric(task: Task) -> str:
    return "em" if task == "open" else "acc"


def per_cent(estimate: Estimate) -> Estimate:
    return Estimate(*(100 * value for value in estimate))


def total_scores(result: Result) -> Measures:
    run = result.runs[0]
    totals = {metric: Estimate(total.value, total.low, total.high) for metric, total in run.totals.items()}
    if result.shortcut and result.is_scored:
        groups = statistics.numbered(result.shortcut_groups)
        totals[WORST_GROUP] = worst_group.lowest(result.per_seed(), groups, result.clusters)
    return {metric: Measure(per_cent(estimate), len(run.ids)) for metric, estimate in totals.items()}


def mean_per_cent(shares: Sequence[float] | np.ndarray, clusters: Clusters = None) -> Measure:
    return Measure(per_cent(statistics.mean_score(shares, clusters)), np.shape(shares)[-1])


def computed(artifacts: Iterable[AnyArtifact]) -> list[AnyArtifact]:
    """The artifacts and their ancestors, as far as a job has made them."""
    seen: set[str] = set()
    lineage = (ancestor for artifact in artifacts for ancestor in artifact.lineage(seen))
    return [ancestor for ancestor in lineage if ancestor.stage.run and (ancestor.folder / "about.json").exists()]


def origin_table(artifact: AnyArtifact) -> list[tuple[str, ...]]:
    """Rows of stage, device or served model, date, commit and packages."""
    rows = {
        (
            ancestor.stage.name,
            f"{origin.device}: {origin.served}" if origin.served else origin.device,
            origin.date or UNKNOWN,
            origin.commit or UNKNOWN,
            ", ".join(map(" ".join, origin.packages.items())),
        )
        for ancestor in computed([artifact])
        if ancestor.stage is not weights.STAGE
        for origin in ancestor.about().made_with
    }
    return sorted(rows)
