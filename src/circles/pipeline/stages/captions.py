"""Describes each query's image with one attribute changed, or only names the changes."""

import logging
from collections import defaultdict
from collections.abc import Mapping

from circles.images.decoding import Picture
from circles.pipeline import changes as named_changes
from circles.pipeline import roles
from circles.pipeline.artifacts import Artifact, Stage
from circles.pipeline.job import Job
from circles.pipeline.outputs import lines
from circles.pipeline.prompt_runner import AskingSettings, PromptRunner, for_the_vlm, vocabulary
from circles.pipeline.records import Caption, Captions, added
from circles.prompts import parsers
from circles.prompts.templates import render

log = logging.getLogger("circles")
Change = tuple[str, str]  # a query's id, and the attribute to change
KEPT_ATTRIBUTES = 3  # how many unchanged attributes a composed caption mentions
TEMPLATES = {
    "osrcir": ("caption", "subject", "value", "other", "compose"),
    "cirevl": ("describe", "edit", "subject", "value", "other", "compose"),
}


class CaptionSettings(AskingSettings, kw_only=True):
    style: str
    count: int


def captions(job: Job[CaptionSettings]) -> list[Captions]:
    records = _described(job) if job.settings.style in TEMPLATES else _named(job)
    if unusable := [caption for record in records for caption in record.captions if not caption.caption]:
        log.warning(
            "%d of %d captions are unusable, so nearest neighbours take their place. The first: %s, %.200r",
            len(unusable),
            len(records) * job.settings.count,
            unusable[0].reason,
            unusable[0].reply,
        )
    return records


def _named(job: Job[CaptionSettings]) -> list[Captions]:
    settings, queries = job.settings, job.shard_of(for_the_vlm(job))
    runner = PromptRunner(job.model(), settings.templates) if job.artifact.has(roles.MODEL) else None
    true_attributes = job.by_id(roles.ATTRIBUTES)
    return named_changes.changes(job.dataset, queries, runner, true_attributes, settings.style, settings.count)


def _described(job: Job[CaptionSettings]) -> list[Captions]:
    """Per query, `count` captions."""
    dataset, queries, attributes = job.dataset, job.shard_of(for_the_vlm(job)), job.by_id(roles.ATTRIBUTES)
    style, templates = job.settings.style, job.settings.templates
    runner = PromptRunner(job.model(), templates)
    changes = [(query.id, attribute) for query in queries for attribute in attributes[query.id].attributes]
    wanted = {query_id for query_id, _ in changes}
    # What the model sees of each query: its picture, or with CIReVL a description of it.
    views: dict[str, Picture | str] = {query.id: dataset.picture(query) for query in queries if query.id in wanted}
    is_composed = "compose" in templates
    if style == "cirevl":
        replies = runner.ask(
            "describe", list(views), [{"image": image} for image in views.values()], 48 if is_composed else 512
        )
        views = {
            query_id: f"{reply.text.strip()}\n"
            for query_id, reply in zip(views, replies, strict=True)
            if reply.text.strip()
        }
        changes = [change for change in changes if change[0] in views]
    written = (
        _compose(runner, changes, views, vocabulary(dataset)) if is_composed else _write(runner, changes, views, style)
    )
    records = []
    for listed in (attributes[query.id] for query in queries):
        query_captions = [
            written.get((listed.id, attribute), _unusable(attribute, "no description of the image"))
            for attribute in listed.attributes
        ]
        query_captions += [_unusable(None, "no attribute", listed.reply or "")] * (
            job.settings.count - len(query_captions)
        )
        records.append(
            Captions(id=listed.id, captions=query_captions, tokens=added(listed.tokens, runner.tokens[listed.id]))
        )
    return records


def _unusable(attribute: str | None, reason: str, reply: str = "") -> Caption:
    return Caption(attribute=attribute, caption=None, reason=reason, reply=reply)


def _write(
    runner: PromptRunner, changes: list[Change], views: Mapping[str, Picture | str], style: str
) -> dict[Change, Caption]:
    """The paper's way: the model writes the caption in one reply."""
    template, shown_as = ("caption", "image") if style == "osrcir" else ("edit", "description")
    replies = runner.ask(
        template,
        [query_id for query_id, _ in changes],
        [{shown_as: views[query_id], "attribute": attribute} for query_id, attribute in changes],
    )
    written = {}
    for change, reply in zip(changes, replies, strict=True):
        caption = (
            parsers.json_caption(reply.text) if style == "osrcir" else parsers.plain_caption(reply.text, reply.cut_off)
        )
        reason = "cut off at the token limit" if reply.cut_off else "no caption in the reply"
        written[change] = (
            Caption(attribute=change[1], caption=caption) if caption else _unusable(change[1], reason, reply.text)
        )
    return written


def _compose(
    runner: PromptRunner, changes: list[Change], views: Mapping[str, Picture | str], values: dict[str, list[str]]
) -> dict[Change, Caption]:
    """For small models: they answer one-word questions, and a template joins the answers."""
    changed_names = {
        change: change[1].partition(": ")[0] for change in changes
    }  # an oracle's attribute comes with its value
    changed_names = {change: name for change, name in changed_names.items() if name in values}
    kept = list(values)[:KEPT_ATTRIBUTES]
    replies = runner.ask("subject", list(views), [{"image": image} for image in views.values()], 8)
    subjects = {
        query_id: parsers.plain_caption(reply.text, reply.cut_off)
        for query_id, reply in zip(views, replies, strict=True)
    }

    asked = list(
        dict.fromkeys((query_id, name) for (query_id, _), changed in changed_names.items() for name in (*kept, changed))
    )
    variables = [{"image": views[query_id], "attribute": name} for query_id, name in asked]
    looks: dict[str, dict[str, str]] = defaultdict(dict)
    for (query_id, name), value in zip(
        asked,
        runner.choose("value", [query_id for query_id, _ in asked], variables, [values[name] for _, name in asked]),
        strict=True,
    ):
        looks[query_id] |= {name: value} if value else {}

    old_values = {change: looks[change[0]][name] for change, name in changed_names.items() if name in looks[change[0]]}
    variables = [
        {"image": views[change[0]], "attribute": changed_names[change], "value": old}
        for change, old in old_values.items()
    ]
    others = [[value for value in values[changed_names[change]] if value != old] for change, old in old_values.items()]
    written = {change: _unusable(change[1], "no value for the attribute") for change in changes}
    for change, new in zip(
        old_values, runner.choose("other", [query_id for query_id, _ in old_values], variables, others), strict=True
    ):
        if not (subject := subjects[change[0]]):
            written[change] = _unusable(change[1], "no subject")
        elif new:
            after = {name: value for name, value in looks[change[0]].items() if name in kept} | {
                changed_names[change]: new
            }
            caption = render(runner.templates, "compose", subject=subject.rstrip(".").lower(), looks=after)
            written[change] = Caption(
                attribute=change[1], caption="".join(map(str, caption)), old_value=old_values[change], new_value=new
            )
    return written


def _calls(artifact: Artifact[CaptionSettings, list[Captions]]) -> int:
    settings = artifact.settings
    if settings.style not in TEMPLATES:
        return named_changes.most_calls(settings.style, settings.count, artifact.has(roles.ATTRIBUTES))
    # A composed caption asks for the subject, three attributes, and the old and new value of each changed one.
    return (settings.style == "cirevl") + (
        1 + KEPT_ATTRIBUTES + 2 * settings.count if "compose" in settings.templates else settings.count
    )


def _load(artifact: Artifact[CaptionSettings, list[Captions]]) -> int:
    """A caption's reply takes about as long as 20 images, and a short reply as two."""
    return 20 * artifact.settings.count if artifact.settings.style in TEMPLATES else 2 * _calls(artifact)


STAGE = Stage(
    "captions",
    CaptionSettings,
    lines("captions.jsonl", Captions),
    captions,
    batched=True,
    sharded=True,
    continues=True,
    calls=_calls,
    load=_load,
)
