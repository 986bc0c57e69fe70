"""The retrieval stage."""

from circles.records import Record
from circles.stages.job import Job
from circles.steps import examples


def retrieval(job: Job) -> list[Record]:
    caption_vectors = (job.input("caption_embeddings") or {}).get("caption")
    settings = job.settings | (job.artifact.runtime if job.settings["method"] == "own" else {})
    return examples.choose(
        job.dataset,
        settings,
        job.input("embeddings"),
        job.records("captions"),
        caption_vectors,
        job.records("probe"),
    )
