"""Runs cells on held-out pool images, in memory and through the caches."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from circles.datasets.items import Dataset
from circles.datasets.splits import cross_validation, independent_rows
from circles.errors import NotApplicable, PoolTooSmall
from circles.evaluation.calibration import Curve, log_odds
from circles.evaluation.metrics import is_right
from circles.methods.candidates import Candidate, Outcome
from circles.pipeline import roles
from circles.pipeline.answer_prompt import AnswerSettings
from circles.pipeline.artifacts import Artifact
from circles.pipeline.calls import MethodSettings, method_of
from circles.pipeline.in_memory import FittedPipeline
from circles.pipeline.job import Runners
from circles.pipeline.records import HeldOut, Prediction
from circles.pipeline.stages import predictions
from circles.storage.hashing import digest

LARGE_POOL = 2000
Recipe = Artifact[Any, list[Prediction]]  # a candidate's predictions, which are computed in memory


class HeldOutTrials:
    """The `Trials` of a data set's pool. Each fold has a pipeline that is fitted without the fold's images."""

    def __init__(
        self,
        dataset: Dataset,
        runners: Runners,
        candidates: Sequence[Candidate],
        recipes: Sequence[Recipe],
        every_image: bool = False,
    ) -> None:
        """A group is one piece of evidence, so only one of its images is tried, unless `every_image` is set."""
        self.dataset, self.runners, self.candidates, self.recipes = dataset, runners, candidates, recipes
        self.calls, self.notes = 0, list[str]()
        allow_images(runners, recipes)
        pool = dataset.pool
        labels = [str(item.answer) for item in pool] if dataset.task == "classification" else None
        groups = [item.split_group for item in pool]
        self._splits = list(cross_validation(groups, labels))
        drawn = independent_rows(groups, [item.label_source == "sampled" for item in pool])
        tried = {item.copy_group for item in (pool if every_image else (pool[row] for row in drawn))}
        # Copies of an image with one question are one piece of evidence.
        distinct = {
            (pool[row].copy_group, pool[row].question): (fold, row)
            for fold, (_, test) in enumerate(self._splits)
            for row in test
            if pool[row].label_source == "sampled" and pool[row].copy_group in tried
        }
        order = [distinct[key] for key in sorted(distinct, key=lambda key: digest("trial", *key))]
        if len(order) > LARGE_POOL:  # only the first images are tried, and each further fold costs a fit
            order.sort(key=lambda entry: entry[0])
        self._fold_of, self.items, self.size = [fold for fold, _ in order], [pool[row] for _, row in order], len(order)
        self._pipelines: dict[int, FittedPipeline] = {}

    def applies(self, candidate: int) -> bool:
        if self.candidates[candidate].changes.get("one_per_image"):
            is_set_anyway = any(recipe.key == self.recipes[candidate].key for recipe in self.recipes[:candidate])
            return not is_set_anyway and len({item.copy_group for item in self.dataset.pool}) < len(self.dataset.pool)
        for artifact in self.recipes[candidate].lineage():
            settings = artifact.settings
            if isinstance(settings, MethodSettings) and method_of(artifact).closed and not self._is_closed:
                return False
            if isinstance(settings, AnswerSettings) and settings.wording and self.candidates[candidate].changes:
                return self._is_closed and len(self._questions) == 1 and settings.wording not in self._questions
        return True

    def cost(self, candidate: int) -> int:
        return calls_per_query(self.recipes[candidate])

    def run(self, candidate: int, images: Sequence[int]) -> list[Outcome] | None:
        by_fold, recipe, outcomes = defaultdict(list), self.recipes[candidate], dict[int, Outcome]()
        for image in images:
            by_fold[self._fold_of[image]].append(image)
        # The first fold is the largest, so a pool that is too small without it is noticed before any call.
        for fold, held_out in sorted(by_fold.items()):
            job = self._pipeline(fold).job(recipe, [self.items[image] for image in held_out])
            try:
                outcomes |= dict(zip(held_out, map(outcome_of, job.output_of(recipe)), strict=True))
            except (NotApplicable, PoolTooSmall):
                return None
            self.calls += len(held_out) * self.cost(candidate)
            self.notes += [note for note in job.about_of(recipe).notes if note not in self.notes]
        return [outcomes[image] for image in images]

    def is_right(self, image: int, prediction: str) -> bool:
        return is_right(prediction, self.items[image], self.dataset)

    def class_of(self, image: int) -> str:
        return str(self.items[image].answer) if self._is_closed else ""

    def calibrate(self, outcomes: Mapping[int, tuple[Outcome, float]]) -> tuple[Curve | None, list[HeldOut]]:
        """`outcomes` have their sampling weights. A curve is fitted only for a method that gives no confidence."""
        right = {image: self.is_right(image, outcome.prediction) for image, (outcome, _) in outcomes.items()}
        curve = None
        if any(outcome.confidence is None for outcome, _ in outcomes.values()):
            answers, weights = zip(*outcomes.values(), strict=True)
            curve = Curve.fit(list(map(margin, answers)), list(right.values()), weights, rises=True)
        return curve, [
            HeldOut(
                right=right[image],
                confidence=float(curve(margin(outcome))) if curve else outcome.confidence,
                chance_of_truth=outcome.scores.get(str(self.items[image].answer), 0.0) if outcome.scores else None,
                stands_for=weight,
                id=self.items[image].id,
            )
            for image, (outcome, weight) in outcomes.items()
        ]

    @property
    def _is_closed(self) -> bool:
        return self.dataset.task == "classification"

    @cached_property
    def _questions(self) -> set[str]:
        return {item.question for item in self.dataset.pool}

    def _pipeline(self, fold: int) -> FittedPipeline:
        if fold not in self._pipelines:
            train = (self.dataset.pool[row] for row in self._splits[fold][0])
            # An earlier prediction was made with the held-out labels in the pool, so it would give them away.
            pool = [item for item in train if item.label_source != "predicted"]
            self._pipelines[fold] = FittedPipeline(replace(self.dataset, pool=pool), self.runners)
        return self._pipelines[fold]


def outcome_of(record: Prediction) -> Outcome:
    return Outcome(record.answer, record.scores, record.confidence)


def margin(outcome: Outcome) -> float:
    """The log odds of the answer's score, or 0 if it has none."""
    return float(log_odds((outcome.scores or {}).get(outcome.prediction, 0.5)))


def calls_per_query(recipe: Recipe) -> int:
    return sum(artifact.stage.calls(artifact) for artifact in recipe.lineage() if artifact.has(roles.MODEL))


def allow_images(runners: Runners, recipes: Sequence[Recipe]) -> None:
    """An engine's limit of images is fixed when it starts, and its first prompts may be the smallest."""
    sizes = [predictions.images_per_prompt(recipe) for recipe in recipes if recipe.stage is predictions.STAGE]
    runners.max_images = max([runners.max_images, *sizes])
