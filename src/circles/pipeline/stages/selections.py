"""Retrieval by a method that looks at pictures, embeds or asks the VLM, and so needs their data and devices."""

from dataclasses import replace
from typing import Any

from circles.pipeline.artifacts import Artifact
from circles.pipeline.calls import MethodSettings, calls_per_query
from circles.pipeline.stages import retrieval


def _images(artifact: Artifact[MethodSettings, Any]) -> int:
    return retrieval.shots_of(artifact.settings) + 2 if artifact.settings.answer_prompt else 1


STAGE = replace(
    retrieval.STAGE,
    name="selections",
    opens_images=True,
    calls=calls_per_query,
    images=_images,
    load=lambda artifact: calls_per_query(artifact) * max(_images(artifact), retrieval.STAGE.load(artifact)),
)
