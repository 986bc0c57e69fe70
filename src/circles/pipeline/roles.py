"""The names under which a job finds its parents, each with the type of that parent's output."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from circles.pipeline.outputs import Arrays
from circles.pipeline.records import Attributes, Captions, Decision, Prediction, Revision, Selection

T = TypeVar("T")


@dataclass(frozen=True)
class Role(Generic[T]):
    name: str


SOURCE = Role[None]("source")
ITEMS = Role[object]("items")
MODEL = Role[Revision]("model")
ENCODER = Role[Revision]("encoder")
EMBEDDINGS = Role[Arrays]("embeddings")
QUESTION_EMBEDDINGS = Role[Arrays]("question_embeddings")
LABEL_EMBEDDINGS = Role[Arrays]("label_embeddings")
CAPTION_EMBEDDINGS = Role[Arrays]("caption_embeddings")
ATTRIBUTES = Role[list[Attributes]]("attributes")
CAPTIONS = Role[list[Captions]]("captions")
RETRIEVAL = Role[list[Selection]]("retrieval")
RICES = Role[list[Selection]]("rices")  # what RICES selects with the same settings
PREDICTIONS = Role[list[Prediction]]("predictions")
PROBE = Role[list[Prediction]]("probe")  # of the classifier that a method runs after
SHORTLIST = Role[list[Prediction]]("shortlist")  # of the classifier whose best labels are scored
CHOICE = Role[Decision]("choice")


def further_embeddings(number: int) -> Role[Arrays]:
    return Role(f"embeddings{number + 2}")
