"""What the labeller says about one image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from circles.datasets.formats import circles_csv
from circles.datasets.items import Item

ANSWERED, UNREADABLE = circles_csv.ANSWERED, circles_csv.UNREADABLE  # the reader of the CSV acts on these two
# Why an image needs a look.
UNSURE, UNLIKE, UNMEASURED = "low confidence", "unlike any example", "the method gives no confidence"
NO_EXAMPLE = "its class has no example"
# Remarks on an image that needs no look.
KNOWN, REJECTED = "labelled in the data", "none of the classes"


@dataclass(frozen=True, slots=True)
class Labelled:
    """A row of the CSV. `label` is empty for an unreadable image, and for one that belongs to none of the classes."""

    image: str
    label: str = ""
    confidence: float | None = None
    candidates: Sequence[str] = ()
    doubts: Sequence[str] = ()
    remark: str = ""
    scores: Mapping[str, float] = field(default_factory=dict)  # the likeliest labels' probabilities, best first
    item: Item | None = field(default=None, repr=False, compare=False)

    @property
    def review(self) -> bool:
        return bool(self.doubts)

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, [*self.doubts, self.remark]))

    @property
    def content_hash(self) -> str:
        return self.item.content_hash if self.item else ""

    @property
    def is_predicted(self) -> bool:
        return not self.remark
