"""The embeddings stage."""

import numpy as np

from circles.stages.job import Job
from circles.steps.baselines import label_captions


def embeddings(job: Job) -> dict[str, np.ndarray]:
    dataset, encoder = job.dataset, job.encoder()
    task = f"{job.artifact.source.settings['name']}: embedding"
    if job.settings["of"] == "labels":
        return {"label": encoder.texts(label_captions(dataset, job.settings["phrase"]), f"{task} labels")}
    if job.settings["of"] == "captions":
        written = job.records("captions")
        usable = {
            (row, number): caption["caption"]
            for row, query in enumerate(dataset.queries)
            for number, caption in enumerate(written[query.id]["captions"] if query.id in written else ())
            if caption["caption"]
        }
        found = encoder.texts(list(usable.values()), f"{task} captions")
        shape = len(dataset.queries), job.artifact.inputs["captions"].settings["count"], max(1, found.shape[1])
        captions = np.full(shape, np.nan, np.float32)
        for place, vector in zip(usable, found, strict=True):
            captions[place] = vector
        return {"caption": captions}
    vectors = {}
    for side, items in (("pool", dataset.pool), ("query", dataset.queries)):
        vectors[f"{side}_image"] = encoder.images([dataset.picture(item) for item in items], f"{task} {side} images")
        vectors[f"{side}_question"] = encoder.texts([item.question for item in items], f"{task} {side} questions")
    return vectors
