"""What a job asks a scheduler for. The figures are generous estimates, and grow with each attempt."""

import math

from circles.plan.artifacts import Artifact

QUERIES_PER_SHARD = 1500  # each shard queues and loads its model; a lost one keeps its replies
UNKNOWN_QUERIES = 2000
SECONDS_PER_IMAGE_AND_BILLION = 0.02  # on a GPU
CPU_SLOWDOWN = 100


def queries(artifact: Artifact) -> int | None:
    """How many the data set has, if the settings tell."""
    entry, limit = artifact.source.runtime["entry"], artifact.inputs.get("items", artifact).settings["limit"]
    return min(filter(None, (entry["queries"], limit)), default=None)


def asks_its_model(artifact: Artifact) -> bool:
    """Not the oracle's attributes, nor a method that needs the probe on data that is known to have no classes."""
    needs_classes = any("probe" in ancestor.inputs for ancestor in artifact.lineage())
    ruled_out = needs_classes and artifact.source.runtime["entry"]["task"] not in (None, "classification")
    return bool(artifact.weights) and not ruled_out


def default_shards(artifact: Artifact) -> int:
    return math.ceil((queries(artifact) or 1) / QUERIES_PER_SHARD)


def gpus(artifact: Artifact) -> int:
    if not artifact.weights:
        return 0
    entry = artifact.weights.runtime["entry"]
    if entry["backend"] == "openai":
        return 0
    return int(entry["gpus"] if entry["backend"] != "transformers" else min(1, entry["gpus"]))


def memory_mb(artifact: Artifact, attempt: int) -> int:
    entry = artifact.weights and artifact.weights.runtime["entry"]
    if not entry or entry["backend"] == "openai":
        return 4000 * attempt
    weights = 1000 * entry["billions"] * (4 if entry["dtype"] == "float32" else 2)
    return math.ceil((4000 + 1.2 * weights + (16000 if entry["backend"] == "vllm" else 0)) * (1 + attempt) / 2)


def minutes(artifact: Artifact, parts: int, attempt: int) -> int:
    if not artifact.weights:
        return 60 * attempt
    settings, entry = artifact.settings, artifact.weights.runtime["entry"]
    if artifact.stage == "predictions":
        images = (artifact.inputs["retrieval"].settings["shots"] + 2) * settings["votes"]
    else:  # a caption's reply takes about as long as 20 images, and a pool has up to 5 images per query
        images = 20 * settings["count"] if artifact.stage == "captions" else 6
    seconds = (
        images * max(entry["billions"], 0.5) * SECONDS_PER_IMAGE_AND_BILLION * (1 if entry["gpus"] else CPU_SLOWDOWN)
    )
    # The whole pool is embedded, whatever the `limit`.
    count = artifact.source.runtime["entry"]["queries"] if settings.get("of") == "items" else queries(artifact)
    return math.ceil(20 + (count or UNKNOWN_QUERIES) / parts * seconds / 60) * attempt
