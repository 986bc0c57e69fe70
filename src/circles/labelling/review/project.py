"""Tells whether a journal's decisions belong to the review that is starting."""

from collections.abc import Iterable, Sequence
from typing import Self

import msgspec

from circles.datasets.answers import label_key
from circles.datasets.items import Item
from circles.storage.hashing import digest

FORMAT = 1  # of a journal
SAMPLED_EXAMPLES = 32


class Project(msgspec.Struct, frozen=True):
    """The first line of a journal: what its decisions are about."""

    question: str
    classes: list[str]
    examples: list[str]  # hashes of the labelled examples, which tell two questions of yes or no apart
    images: str  # a hash of all the images under review
    format: int = FORMAT

    @classmethod
    def of(cls, question: str, classes: Sequence[str], examples: Iterable[Item], ids: Iterable[str]) -> Self:
        hashes = sorted({digest(item.content_hash, label_key(str(item.answer))) for item in examples})
        return cls(question, list(classes), hashes, digest(sorted(set(ids))))

    def as_stored(self) -> Self:
        return msgspec.structs.replace(self, examples=self.examples[:SAMPLED_EXAMPLES])

    def continues(self, earlier: "Project") -> bool:
        """Whether both ask the same thing. Classes and examples may have been added, and a few changed."""
        return (
            self.question.casefold().split() == earlier.question.casefold().split()
            and _mostly_shared(set(map(label_key, self.classes)), set(map(label_key, earlier.classes)))
            and _mostly_shared(set(self.examples), set(earlier.examples), len(earlier.examples))
        )


def _mostly_shared(now: set[str], earlier: set[str], size: int | None = None) -> bool:
    return not (now and earlier) or 2 * len(now & earlier) > (size or min(len(now), len(earlier)))
