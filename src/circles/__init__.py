"""Choose the example images that a vision-language model sees in its prompt."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from circles.answerer import Answer, Answerer
    from circles.errors import CirclesError
    from circles.images import Picture
    from circles.models.interface import Refusal, Reply, Request
    from circles.selection.methods import select
    from circles.selection.vectors import Example, Vectors

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Answerer",
    "CirclesError",
    "Example",
    "Picture",
    "Refusal",
    "Reply",
    "Request",
    "Vectors",
    "select",
]

# Imported on first use, so that light jobs and `circles --help` start at once.
_HOMES = {
    "answerer": ("Answer", "Answerer"),
    "errors": ("CirclesError",),
    "images": ("Picture",),
    "models.interface": ("Refusal", "Reply", "Request"),
    "selection.methods": ("select",),
    "selection.vectors": ("Example", "Vectors"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"circles.{module}"), name)
    raise AttributeError(f"module 'circles' has no attribute '{name}'")
