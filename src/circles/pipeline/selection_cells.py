"""A cell that scores its selector's examples. The stand-in learners take the place of the VLM's answers."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from circles.config.settings import MethodEntry
from circles.methods.kinds import Method, Selector
from circles.pipeline import roles
from circles.pipeline.artifacts import Artifact
from circles.pipeline.cells import Cell
from circles.pipeline.records import Prediction
from circles.pipeline.stages import learners


def is_scorable(method: Method) -> bool:
    """Whether the method has examples of its own for every query. A cascade or a strategy only passes queries on."""
    return isinstance(method, Selector) and method.shows_examples


class SelectionCell(Cell):
    """It has a model only if its selector asks one."""

    @cached_property
    def predictions(self) -> Artifact[Any, list[Prediction]]:
        rices = replace(self, model=None, method=MethodEntry(name="rices"), parameters={})
        inputs = {roles.RETRIEVAL: self.selection, roles.RICES: rices.selection, **self.image_embeddings()}
        shuffle = (self.settings.seed, self.settings.repeat) if self.settings.shuffle_labels else None
        settings = learners.LearnerSettings(example_images=self.settings.example_images, shuffled_labels=shuffle)
        return self.plan(learners.STAGE, [self.model_name, self.method.name], settings, inputs)
