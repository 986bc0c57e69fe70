"""Choose the example images that a vision-language model sees in its prompt."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from circles.api.answerer import Answer, Answerer, Shown
    from circles.api.classifier import Classifier
    from circles.api.selection import select
    from circles.config.load import snakefile
    from circles.errors import CirclesError
    from circles.images.decoding import Picture
    from circles.labelling.labeller import Labeller
    from circles.methods.declare import classifier, method
    from circles.methods.items import Chosen, Example, Items, Vectors, Verdict
    from circles.models.requests import Refusal, Reply, Request

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Answerer",
    "Chosen",
    "CirclesError",
    "Classifier",
    "Example",
    "Items",
    "Labeller",
    "Picture",
    "Refusal",
    "Reply",
    "Request",
    "Shown",
    "Vectors",
    "Verdict",
    "classifier",
    "method",
    "select",
    "snakefile",
]

# Imported on first use, so that light jobs and `circles --help` start at once.
_HOMES = {
    "api.answerer": ("Answer", "Answerer", "Shown"),
    "api.classifier": ("Classifier",),
    "api.selection": ("select",),
    "config.load": ("snakefile",),
    "errors": ("CirclesError",),
    "images.decoding": ("Picture",),
    "labelling.labeller": ("Labeller",),
    "methods.declare": ("classifier", "method"),
    "methods.items": ("Chosen", "Example", "Items", "Vectors", "Verdict"),
    "models.requests": ("Refusal", "Reply", "Request"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"circles.{module}"), name)
    raise AttributeError(f"module 'circles' has no attribute '{name}'")
