"""One pool, one method and their models, kept in memory between queries."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from circles import limits
from circles.config.load import explained
from circles.config.schema import Config
from circles.datasets.answers import label_key
from circles.datasets.custom.listing import DEFAULT_QUESTION
from circles.datasets.items import Item
from circles.datasets.rendering import Rendered
from circles.errors import CirclesError
from circles.findings import Finding, Level, clipped, note, summary
from circles.images.decoding import Checked
from circles.images.inspection import ImageLike, inspect_one
from circles.methods.items import Joiner
from circles.pipeline import roles
from circles.pipeline.artifacts import AnyArtifact
from circles.pipeline.catalogue import Catalogue
from circles.pipeline.cells import Cell
from circles.pipeline.in_memory import FittedPipeline
from circles.pipeline.job import Runners
from circles.pipeline.records import Decision, Prediction
from circles.pipeline.stages import decisions, predictions

log = logging.getLogger("circles")
T = TypeVar("T")
BATCH = 64
Entry = str | os.PathLike[str] | Mapping[str, Any]


def cell_of(config: Config) -> Cell:
    """The cell of the config's first data set, method and model."""
    entry, catalogue = config.methods[0], Catalogue()
    method = catalogue.method(entry).method
    model = next(iter(config.models), None) if method.runs_with(True, True) else None
    if not method.runs_with(bool(model), bool(model)):
        raise CirclesError(f"The method {entry.name} needs a model. Give one.")
    with explained(f"the settings of {entry.name}"):
        cell = Cell.of(config, catalogue, config.datasets[0], model, entry, {})
        _ = cell.predictions  # planning finds the other mistakes
    if cell.settings.attribute_source == "oracle":
        raise CirclesError("The oracle needs a query's label, which a new image lacks. Set `attribute_source: model`.")
    if cell.is_oracle:
        raise CirclesError(f"{entry.name} uses an oracle, which needs a label that a new image lacks. Choose another.")
    return cell


def report(findings: Sequence[Finding]) -> None:
    """Raises the stops, and logs the rest."""
    if stops := [finding for finding in findings if finding.level is Level.STOP]:
        raise CirclesError(f"These images can't be used:{summary(stops)}")
    for finding in findings:
        log.warning("%s", clipped(str(finding), 600))


class Session:
    def __init__(self, cell: Cell, dataset: Rendered, cache: Path) -> None:
        self.pipeline = FittedPipeline(dataset, Runners(cache.absolute(), max_images=cell.settings.shots + 2))
        self.cell, self.dataset = cell, cast(Rendered, self.pipeline.dataset)  # whose pool grows with `add`
        self.questions = {item.question for item in dataset.pool}  # An added example leaves the default question.
        self._noted: set[str] = set()  # questions that the method was said not to read

    @classmethod
    def on_its_pool(cls, cell: Cell, dataset: Rendered, cache: Path) -> "Session":
        """With `removed`, `per_class` and `label_noise` applied to the data set itself."""
        if not (pool := cell.pool_view.apply(dataset)[1]):
            raise CirclesError("No example is left in the pool. Lower `removed`.")
        return cls(cell.on_its_pool(), replace(dataset, pool=pool), cache)

    def predict(self, queries: Sequence[Item], images: Mapping[str, bytes] = {}) -> list[Prediction]:
        """`images` are those that have no file, by digest."""
        return self.pipeline.compute(self.cell.predictions, queries, images)

    def batches(self, images: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
        """The images in batches of bounded memory, or all at once for a method that needs its queries together."""
        waiting = iter(images)
        while batch := list(itertools.islice(waiting, None if self.cell.found.method.together else size)):
            yield batch

    def add(self, image: ImageLike, answer: str, question: str | None = None, choices: Sequence[str] = ()) -> Item:
        """Makes the image an example. Its bytes are kept, so its file may go."""
        if not (isinstance(answer, str) and 0 < len(answer.strip()) <= limits.TEXT_CHARACTERS):
            raise CirclesError(
                f"An answer is a text of 1 to {limits.TEXT_CHARACTERS:,} characters, not {answer!r:.60}."
            )
        (query,), contents = self.queries([image], question, choices)
        label, known = answer.strip(), query.options or self.dataset.classes
        if label not in known:
            label = next((other for other in known if label_key(other) == label_key(label)), label)
        if query.options and label not in query.options:
            raise CirclesError(f"The answer {label!r:.60} is not among the `choices`. Give one of them.")
        of_image = self.by_digest.get(query.digest, ())
        same = (item for item in of_image if (item.question, item.options) == (query.question, query.options))
        if other := next((item for item in same if item.answer != label), None):
            raise CirclesError(
                f"{query.id} is an example already, as {other.id} with the answer {other.answer!r}. To change that "
                "answer, correct the data and make a new Answerer."
            )
        ids = itertools.chain(
            [query.id], (f"{query.id}#{number}" for number in itertools.count(len(self.dataset.pool)))
        )
        example = replace(
            query,
            id=next(name for name in ids if name not in self.pipeline.by_id),
            answer=label,
            references=(label,),
            group=of_image[0].group if of_image else "",
            subject_group=of_image[0].subject_group if of_image else "",
        )
        self.pipeline.add([example], contents)
        self.by_digest[example.digest] = (*of_image, example)
        vars(self).pop("pool_vectors", None)
        return example

    @cached_property
    def by_digest(self) -> dict[str, tuple[Item, ...]]:
        """The examples of each image."""
        examples: dict[str, tuple[Item, ...]] = {}
        for item in self.dataset.pool:
            examples[item.digest] = (*examples.get(item.digest, ()), item)
        return examples

    def queries(
        self, images: Sequence[ImageLike], question: str | None = None, choices: Sequence[str] = ()
    ) -> tuple[list[Item], dict[str, bytes]]:
        if isinstance(choices, str) or not (
            np.iterable(choices) and all(isinstance(choice, str) for choice in choices)
        ):
            raise CirclesError(f"`choices` is a list of texts, such as ['red', 'blue'], not {choices!r:.60}.")
        question, options = self.question(question), tuple(map(str, choices))
        rendering, checked, files = self.dataset.rendering, dict[str, Checked](), {}
        for name, data, inspected in map(inspect_one, images):
            query_id = f"{name}#{len(checked)}" if name in checked else name
            checked[query_id], files[query_id] = inspected, (name, data)
        report(rendering.check_new(checked))
        queries = [
            Item(query_id, files[query_id][0], question, options=options, digest=inspected.digest)
            for query_id, inspected in rendering.applied(checked).items()
        ]
        return queries, {query.digest: files[query.id][1] for query in queries}

    def question(self, question: str | None) -> str:
        if question is None:
            if len(self.questions) > 1:
                raise CirclesError("The examples ask different questions, so give one for this image.")
            return min(self.questions)
        if not isinstance(question, str):
            raise CirclesError(f"A question is a text, not {question!r:.60}.")
        if not 0 < len(question.strip()) <= limits.TEXT_CHARACTERS:
            raise CirclesError(
                f"A question has 1 to {limits.TEXT_CHARACTERS:,} characters, not {len(question.strip()):,}."
            )
        asks_the_vlm = self.cell.predictions.stage is predictions.STAGE
        if self.dataset.task == "classification" and not asks_the_vlm:
            self._require_examples_for(question.strip())
        return question.strip()

    def _require_examples_for(self, question: str) -> None:
        """A classifier reads no question: it answers the one that its examples answer."""
        if question.casefold() in {known.casefold() for known in self.questions} or question in self._noted:
            return
        name = self.cell.method.name
        if self.questions != {DEFAULT_QUESTION}:
            raise CirclesError(
                f"The examples answer {min(self.questions)!r:.80}, and {name} can't answer another question from "
                "them. If yours means the same, leave it out. Otherwise give examples of its answers."
            )
        self._noted.add(question)
        report([note("question", f"{name} answers with one of the data's classes, whatever the question.")])

    @property
    def decision(self) -> Decision | None:
        """The choice of a method that tries others on the pool."""
        planned = self.cell.predictions
        return self.pipeline.compute(planned.parent(roles.CHOICE), []) if planned.has(roles.CHOICE) else None

    def chosen(self) -> tuple[FittedPipeline, AnyArtifact]:
        """The method's predictions and where it is fitted. For `auto` and `fused`, those of the method they chose."""
        planned = self.cell.predictions
        if not (decision := self.decision):
            return self.pipeline, planned
        recipe = list(planned.recipes.values())[decision.start if decision.rival is None else decision.rival]
        return decisions.pipeline_of(self.pipeline.job(planned, [])), recipe

    @cached_property
    def pool_vectors(self) -> np.ndarray:
        return self._joiner.join(self._vectors([], "pool_image"))

    def vectors(self, queries: Sequence[Item]) -> np.ndarray:
        return self._joiner.join(self._vectors(queries, "query_image"))

    @cached_property
    def _joiner(self) -> Joiner:
        return Joiner.fit(self._vectors([], "pool_image"))

    def _vectors(self, queries: Sequence[Item], side: str) -> list[np.ndarray]:
        encoders = [self.cell.settings.encoder, *self.cell.settings.image_encoders]
        return [self.pipeline.compute(self.cell.embeddings("items", encoder), queries)[side] for encoder in encoders]
