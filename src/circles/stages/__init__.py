"""One thin function per rule: read, call the library, write."""

import importlib
from collections.abc import Callable
from typing import Any

# A stage is the function of its name, in the module of its name unless listed here.
MODULES = {"weights": "inputs", "items": "inputs", "attributes": "vlm", "captions": "vlm", "predictions": "vlm"}


def stage_function(stage: str) -> Callable[[Any], Any]:
    """Imported late, so that a light job pays for no other's libraries."""
    function: Callable[[Any], Any] = getattr(
        importlib.import_module(f"circles.stages.{MODULES.get(stage, stage)}"), stage
    )
    return function
