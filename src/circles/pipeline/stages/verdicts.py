"""Answers by a classifier that looks at pictures, embeds or asks the VLM, and so needs their data and devices."""

from dataclasses import replace

from circles.pipeline.calls import calls_per_query
from circles.pipeline.stages import baselines

STAGE = replace(baselines.STAGE, name="verdicts", opens_images=True, calls=calls_per_query)
