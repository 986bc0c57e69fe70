"""Which attributes of an image decide the answer."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, partial

from circles.datasets.items import Dataset, Item
from circles.errors import NotApplicable
from circles.pipeline import roles
from circles.pipeline.artifacts import Artifact, Stage
from circles.pipeline.job import Job
from circles.pipeline.outputs import lines
from circles.pipeline.prompt_runner import AskingSettings, PromptRunner, for_the_vlm, vocabulary
from circles.pipeline.records import Attributes
from circles.prompts import parsers

TEMPLATES = ("attributes", "pick")


class AttributeSettings(AskingSettings, kw_only=True):
    count: int


def attributes(job: Job[AttributeSettings]) -> list[Attributes]:
    dataset, count = job.dataset, job.settings.count
    if not job.artifact.has(roles.MODEL):
        return oracle(job.labelled, job.shard_of(job.labelled.queries), count)
    queries = job.shard_of(for_the_vlm(job))
    runner, ids = PromptRunner(job.model(), job.settings.templates), [query.id for query in queries]
    if "pick" not in runner.templates:
        variables = [{"image": dataset.picture(query), "question": query.question, "count": count} for query in queries]
        replies = runner.ask("attributes", ids, variables)
        return [
            Attributes(
                id=query_id,
                attributes=parsers.attributes(reply.text, count, reply.cut_off),
                reply=reply.text,
                tokens=runner.tokens[query_id],
            )
            for query_id, reply in zip(ids, replies, strict=True)
        ]
    return [
        Attributes(id=query_id, attributes=names, tokens=runner.tokens[query_id])
        for query_id, names in zip(ids, picked(runner, dataset, queries, count), strict=True)
    ]


def picked(runner: PromptRunner, dataset: Dataset, queries: Sequence[Item], count: int) -> list[list[str]]:
    """Per query, the attributes that the model picks from the vocabulary, one at a time."""
    ids, names = [query.id for query in queries], list(vocabulary(dataset))
    variables = [{"image": dataset.picture(query), "question": query.question} for query in queries]
    picks: list[list[str]] = [[] for _ in queries]
    for _ in range(min(count, len(names))):
        options = [[name for name in names if name not in earlier] for earlier in picks]
        for earlier, name in zip(picks, runner.choose("pick", ids, variables, options), strict=True):
            earlier += [name] if name else []
    return picks


def oracle(dataset: Dataset, queries: list[Item], count: int) -> list[Attributes]:
    """Of the traits present in the image, those that most set its true class apart. It needs the query's label."""
    if not dataset.classes or not any(item.traits for item in (*dataset.pool, *dataset.queries)):
        raise NotApplicable("the data set has no attribute annotations per image")
    frequencies = dataset.class_traits or _frequencies(dataset.pool)

    @cache
    def distinctness(label: str, trait: str) -> tuple[float, float]:
        frequency = frequencies.get(label, {}).get(trait, 0)
        others = [traits.get(trait, 0) for name, traits in frequencies.items() if name != label] or [0]
        return frequency - max(others), frequency - sum(others) / len(others)  # the second breaks ties

    return [
        Attributes(
            id=query.id,
            attributes=sorted(query.traits, key=partial(distinctness, query.answer), reverse=True)[:count],
            tokens=0,
        )
        for query in queries
    ]


def _frequencies(pool: list[Item]) -> dict[str, dict[str, float]]:
    sizes = Counter(str(item.answer) for item in pool)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for item in pool:
        counts[str(item.answer)].update(item.traits)
    return {label: {trait: count / sizes[label] for trait, count in traits.items()} for label, traits in counts.items()}


def _calls(artifact: Artifact[AttributeSettings, list[Attributes]]) -> int:
    return artifact.settings.count if "pick" in artifact.settings.templates else 1


STAGE = Stage(
    "attributes",
    AttributeSettings,
    lines("attributes.jsonl", Attributes),
    attributes,
    batched=True,
    sharded=True,
    calls=_calls,
    is_oracle=lambda artifact: not artifact.has(roles.MODEL),
)
