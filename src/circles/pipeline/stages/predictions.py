"""Asks the VLM for each query's answer."""

import dataclasses
import itertools
from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from circles.datasets import answers
from circles.datasets.items import Item
from circles.errors import CirclesError, NotApplicable
from circles.models.cache import IMPOSSIBLE, by_shared_images
from circles.models.requests import Reply, Request, probabilities
from circles.pipeline import roles
from circles.pipeline.answer_prompt import AnswerSettings, Prompter, require_turns
from circles.pipeline.artifacts import Artifact, Stage
from circles.pipeline.grading import graded, likeliest
from circles.pipeline.job import Job
from circles.pipeline.outputs import lines
from circles.pipeline.prompt_runner import for_the_vlm
from circles.pipeline.records import Prediction, added
from circles.pipeline.stages.retrieval import shots_of
from circles.storage.hashing import seed_from

SCORED = ("likelihood", "calibrated")  # the values of `answers` that ask for label scores
VOTE_NOTE = "{} gives no label scores, so its constrained answer counts as a vote."


def predictions(job: Job[AnswerSettings]) -> list[Prediction]:
    task = job.artifact.name.removesuffix(f"-{job.artifact.key}")
    task += f" ({job.part} of {job.parts})" if job.parts > 1 else ""
    built = prompts(job)
    replies = iter(job.model().generate([request for _, requests in built for request in requests], task))
    queries = {query.id: query for query in job.dataset.queries}
    records = []
    for record, requests in built:
        its_replies = list(itertools.islice(replies, len(requests)))
        records.append(_answered(record, requests[0], its_replies, job.settings, queries[record.id]))
    if job.settings.cascade_share is not None:
        unsure = {query.id for query in for_the_vlm(job)}
        records = [replace(record, deferred=True) for record in records]
        for first in job.shard_of([first for first in job.input(roles.PROBE) if first.id not in unsure]):
            sure = Prediction.of(queries[first.id], first.prediction)
            records.append(replace(sure, deferred=False))
    return graded(job.labelled, job.examples_by_id(), records)


def prompts(job: Job[AnswerSettings]) -> list[tuple[Prediction, list[Request]]]:
    """Per query of this shard, its record but for the answer, and its requests."""
    settings, dataset, queries = job.settings, job.dataset, for_the_vlm(job)
    if settings.wording and len({item.question for item in dataset.pool}) > 1:
        raise NotApplicable("`wording` needs one question for all images")
    retrieval, named, firsts = job.by_id(roles.RETRIEVAL), job.by_id(roles.ATTRIBUTES), job.by_id(roles.SHORTLIST)
    if job.parts > 1:  # a shard is a stretch of the tour, so that its queries share examples
        tour = by_shared_images([[example.id for example in retrieval[query.id].examples] for query in queries])
        queries = job.shard_of([queries[row] for row in tour])
    prompter = Prompter(dataset, job.examples_by_id(), settings)
    scored, built = _is_scored(job), []
    for query in queries:
        record = replace(Prediction.of(query, ""), **asdict(retrieval[query.id]))
        if listed := named.get(query.id):
            record.attributes, record.fallback = listed.attributes, record.fallback or not listed.attributes
            if not record.captions:  # whose tokens include these
                record.selection_tokens = added(record.selection_tokens or 0, listed.tokens)
        prompt = prompter.prompt(query, record)
        request = prompter.request(query, prompt, record, scored, firsts.get(query.id))
        requests = [request]
        if _is_calibrated(request, settings):
            blank = prompter.prompt(query, record, is_blank=True)
            requests.append(
                dataclasses.replace(request, parts=blank.parts, turns=blank.turns, has_system=blank.has_system)
            )
        elif settings.temperature and not (scored and request.choices):  # scores are sampled from afterwards
            seeds = [seed_from(prompter.identity(query), vote) for vote in range(settings.votes)]
            requests = [dataclasses.replace(request, temperature=settings.temperature, seed=seed) for seed in seeds]
        record.examples = prompt.examples
        built.append((record, requests))
    return built


def _is_scored(job: Job[AnswerSettings]) -> bool:
    settings = job.settings
    if settings.turns:  # Otherwise the prompt alone needs no model, whose weights may not even be downloaded.
        require_turns(job.model(), settings)
    if settings.answers not in SCORED or job.model().gives("scores"):
        return settings.answers in SCORED
    if not settings.or_vote:
        raise CirclesError(
            f"{job.model().entry.name} gives no label scores. Set `answers: constrained`, or use a back end that does."
        )
    job.about.notes = [VOTE_NOTE.format(job.model().entry.name)]
    return False


def _is_calibrated(request: Request, settings: AnswerSettings) -> bool:
    return settings.answers == "calibrated" and request.scored and bool(request.choices)


def _calibrated(request: Request, reply: Reply, to_blank: Reply) -> Reply:
    """Each label's probability, divided by the one that it has for a blank query. Either prompt may be refused."""
    if not (reply.scores and to_blank.scores):
        return Reply("")
    scores = np.array(reply.scores)
    scores = np.where(scores > IMPOSSIBLE, scores - to_blank.scores, IMPOSSIBLE)
    return Reply(request.choices[scores.argmax()], scores=tuple(scores.tolist()))


def _answered(
    record: Prediction, request: Request, replies: list[Reply], settings: AnswerSettings, query: Item
) -> Prediction:
    verdicts = [_calibrated(request, *replies)] if _is_calibrated(request, settings) else replies
    votes = [reply.text.strip() for reply in verdicts]
    if request.scored and request.choices and verdicts[0].scores:  # a refused prompt has none
        logs = np.array(verdicts[0].scores) - max(verdicts[0].scores)
        record.scores = likeliest(probabilities(request, verdicts[0]))
        if settings.temperature:
            generator = np.random.default_rng(seed_from(settings.seed, settings.repeat, query.digest, query.question))
            drawn = logs / settings.temperature + generator.gumbel(size=(settings.votes, len(logs)))
            votes = [request.choices[choice] for choice in drawn.argmax(1)]
    elif request.scored and all(reply.scores for reply in verdicts):
        record.scores = likeliest({vote: np.exp(reply.scores[0]) for vote, reply in zip(votes, replies, strict=True)})
    tally = Counter(map(answers.label_key, votes))
    record.prediction = max(votes, key=lambda vote: tally[answers.label_key(vote)])  # a tie goes to the first
    record.prompt_tokens = sum(reply.prompt_tokens for reply in replies)
    record.completion_tokens = sum(reply.completion_tokens for reply in replies)
    if not all(reply.counted for reply in replies):
        record.prompt_tokens = record.completion_tokens = None
    record.votes = votes if len(votes) > 1 else None
    record.cut_off = any(reply.cut_off for reply in replies)
    return record


def images_per_prompt(artifact: Artifact[AnswerSettings, Any]) -> int:
    return shots_of(artifact.parent(roles.RETRIEVAL).settings) + 2


def images_shown(artifact: Artifact[AnswerSettings, Any]) -> int:
    """At least, in a prompt with all its examples."""
    return 1 + artifact.settings.example_images * shots_of(artifact.parent(roles.RETRIEVAL).settings)


def _calls(artifact: Artifact[AnswerSettings, Any]) -> int:
    return max(artifact.settings.votes, 1 + (artifact.settings.answers == "calibrated"))


STAGE = Stage(
    "predictions",
    AnswerSettings,
    lines("predictions.jsonl", Prediction),
    predictions,
    batched=True,
    sharded=True,
    images=images_per_prompt,
    calls=_calls,
    load=lambda artifact: images_per_prompt(artifact) * _calls(artifact),
)
