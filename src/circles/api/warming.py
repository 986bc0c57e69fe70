"""Does ahead of time what a session's first question would wait for."""

from circles.api.session import Session
from circles.models.messages import TINY_SIDE, square
from circles.pipeline import roles
from circles.pipeline.calls import Call, MethodSettings
from circles.pipeline.cross_validation import allow_images
from circles.pipeline.stages import embeddings


def warm_up(session: Session) -> None:
    pipeline, planned = session.chosen()
    allow_images(pipeline.runners, [planned])
    _ = pipeline.by_id, session.by_digest  # indexes that are built at their first use
    for artifact in planned.lineage():
        job = pipeline.job(artifact, [])
        if artifact.stage is embeddings.STAGE:
            job.encoder().warm_up(square(TINY_SIDE) if artifact.settings.of == "items" else "?")
        elif isinstance(artifact.settings, MethodSettings):
            Call(job, lambda _: None)
    if with_model := next((artifact for artifact in planned.lineage() if artifact.has(roles.MODEL)), None):
        pipeline.job(with_model, []).model().warm_up()
