"""The functions through which a method uses the encoder and the VLM. Each is a keyword that the method can take."""

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from circles.datasets.items import Item
from circles.errors import CirclesError, NotApplicable
from circles.methods.items import Chosen, Example
from circles.pipeline import roles
from circles.pipeline.job import Job
from circles.pipeline.one_per_image import RowsByImage
from circles.pipeline.records import Caption, Prediction, UsedExample

if TYPE_CHECKING:  # most methods take no tool, and their jobs need no image library
    from circles.images.decoding import Picture
    from circles.models.requests import Reply, Request

    Prompts = Sequence[Sequence[str | Picture]]

Scores = dict[str, float]  # probabilities, by label


class Caller(Protocol):
    """The job that is calling the method."""

    job: Job[Any]
    title: str  # of the method, for messages

    @property
    def captions(self) -> list[list[Caption]]: ...


class Tools:
    """A fitted method keeps them, and they serve whichever job is calling it."""

    def __init__(self, caller: Caller, task: str, pool: list[Item], by_image: RowsByImage | None) -> None:
        self.caller, self.task, self.pool, self.by_image = caller, task, pool, by_image
        self.tokens: Counter[str] = Counter()  # what the method's prompts have cost in that job, by query

    def serve(self, caller: Caller) -> None:
        if caller.job is not self.caller.job:
            self.caller, self.tokens = caller, Counter()

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        if not _are_texts(texts):
            raise self._misuse("`embed` takes a list of texts")
        return self.caller.job.encoder().texts(list(texts))

    def vlm(self, prompts: "Prompts", choices: Sequence[str] = (), max_tokens: int = 64) -> list[str]:
        requests = self._requests("vlm", prompts, choices, max_tokens)
        return [reply.text.strip() for reply in self._ask(requests, self._queries_of(requests))]

    def label_scores(self, prompts: "Prompts", choices: Sequence[str]) -> list[Scores]:
        """Per prompt, the probability of each choice among the choices."""
        if not (_are_texts(choices) and len(choices) == len(set(choices)) > 0):
            raise self._misuse("`label_scores` takes the prompts, and a list of different texts to score")
        requests = self._requests("label_scores", prompts, choices, 0, scored=True)
        return self._scores(requests, self._queries_of(requests))

    def answer_scores(self, trials: Iterable[tuple[int, Chosen | Sequence[Example | int]]]) -> list[Scores]:
        """For each pair of a query's row and some examples, the scores that the answer prompt would get with them."""
        from circles.pipeline.answer_prompt import AnswerSettings, Prompter, require_turns
        from circles.pipeline.prompt_runner import room_for

        job = self.caller.job
        settings = AnswerSettings.restored(job.settings.answer_prompt)
        require_turns(job.model(), settings)
        prompter = Prompter(job.dataset, job.examples_by_id(), settings)
        named, requests, ids = job.by_id(roles.ATTRIBUTES), [], []
        for query, record in map(self._trial, trials):
            record.attributes = named[query.id].attributes if query.id in named else None
            request = prompter.request(query, prompter.prompt(query, record), record, scored=True)
            # Where there are labels, they are scored also if the final answer is free.
            limit = room_for(request.labels, request.max_tokens)
            requests.append(replace(request, choices=request.labels, max_tokens=limit))
            ids.append(query.id)
        return self._scores(requests, ids)

    def _trial(self, trial: Any) -> tuple[Item, Prediction]:
        dataset = self.caller.job.dataset
        try:
            row, given = trial
            chosen = given if isinstance(given, Chosen) else Chosen(given)
            examples = [example if isinstance(example, Example) else Example(example) for example in chosen.examples]
            query, captions = _at(dataset.queries, row), self.caller.captions[row]
            record = Prediction.of(query, "")
            record.captions, record.options = captions, None if chosen.options is None else list(chosen.options)
            for example in examples:
                if example.attribute is not None:
                    _at(captions, example.attribute)
                item = _at(self.pool, example.index)
                item = self.by_image.for_query(item, query).item if self.by_image else item
                record.examples.append(
                    UsedExample(id=item.id, source=example.source, attribute=example.attribute, shown=item.answer)
                )
        except (TypeError, ValueError, IndexError):
            raise self._misuse(
                f"`answer_scores` takes a list of pairs: a query's row from 0 to {len(dataset.queries) - 1}, and its "
                f"examples, as pool rows from 0 to {len(self.pool) - 1} or as `Example`s"
            ) from None
        return query, record

    def _requests(
        self, tool: str, prompts: "Prompts", choices: Sequence[str], max_tokens: int, scored: bool = False
    ) -> list["Request"]:
        from circles.images.decoding import Picture
        from circles.models.requests import Request
        from circles.pipeline.prompt_runner import room_for

        part_lists = [(prompt,) if isinstance(prompt, str) else prompt for prompt in prompts]
        is_sound = all(
            np.iterable(parts) and all(isinstance(part, str | Picture) for part in parts) for parts in part_lists
        )
        if isinstance(prompts, str) or isinstance(choices, str) or not is_sound:
            raise self._misuse(f"`{tool}` takes a list of prompts, each a list of texts and pictures")
        limit = room_for(choices, max_tokens)
        return [Request(tuple(parts), limit, tuple(choices), scored=scored) for parts in part_lists]

    def _queries_of(self, requests: list["Request"]) -> list[str]:
        """A prompt's tokens count for the first query that it shows, or else for each query in turn."""
        queries = self.caller.job.dataset.queries
        ids = {query.digest: query.id for query in queries}
        shown = ([ids[picture.digest] for picture in request.pictures if picture.digest in ids] for request in requests)
        return [its[0] if its else queries[number % len(queries)].id for number, its in enumerate(shown)]

    def _ask(self, requests: list["Request"], query_ids: list[str]) -> list["Reply"]:
        replies = self.caller.job.model().generate(requests, self.task)
        for query_id, reply in zip(query_ids, replies, strict=True):
            self.tokens[query_id] += reply.tokens
        return replies

    def _scores(self, requests: list["Request"], query_ids: list[str]) -> list[Scores]:
        from circles.models.requests import probabilities

        if not (model := self.caller.job.model()).gives("scores"):
            raise NotApplicable(f"it needs label scores, which {model.entry.name} does not give")
        return list(map(probabilities, requests, self._ask(requests, query_ids)))

    def _misuse(self, usage: str) -> CirclesError:
        return CirclesError(f"{self.caller.title}: {usage}.")


def _are_texts(values: Any) -> bool:
    return np.iterable(values) and not isinstance(values, str) and all(isinstance(value, str) for value in values)


def _at(values: Sequence[Any], position: Any) -> Any:
    """Unlike a list's own indexing, it refuses a negative position."""
    if operator.index(position) < 0:
        raise IndexError
    return values[position]
