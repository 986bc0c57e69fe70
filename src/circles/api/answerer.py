"""Answers new queries from a pool of examples."""

import asyncio
import functools
import gc
import itertools
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar

from circles.api import rows, saving, warming
from circles.api.session import Entry, Session, cell_of
from circles.config.load import load
from circles.config.schema import Config
from circles.datasets import sources
from circles.datasets.items import Item
from circles.datasets.loading import prepare, require_sound
from circles.errors import CirclesError
from circles.images.decoding import Picture
from circles.images.inspection import ImageLike
from circles.models.backends.openai.photos import messages_for
from circles.pipeline.records import Prediction, UsedExample
from circles.pipeline.stages import predictions
from circles.storage import saved_files
from circles.storage.files import OWN_FOLDER_MARK

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Shown:
    """An example of the prompt."""

    id: str
    source: str  # similar, counterfactual or random
    question: str
    answer: str
    picture: Picture


@dataclass(frozen=True)
class Answer:
    """The reply to one query, and what led to it."""

    text: str
    question: str
    picture: Picture
    attributes: list[str | None]
    captions: list[str | None]  # one per attribute; None where it was unusable
    examples: list[Shown]  # in prompt order
    tokens: int | None  # over all calls; None if a server did not count them
    confidence: float | None = None  # the probability that it is right, where the method gives one
    scores: dict[str, float] | None = None  # the likeliest labels' probabilities, likewise


def _in_a_thread(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(method, assigned=())
    async def awaitable(*arguments: P.args, **keywords: P.kwargs) -> T:
        return await asyncio.to_thread(method, *arguments, **keywords)

    awaitable.__doc__ = f"`{method.__name__}` in a thread, so that the event loop goes on meanwhile."
    return awaitable


class Answerer:
    """Answers questions about new images as the workflow would, and shares its caches. Threads may share it.

    Every labelled image is an example, but for those that the data's own test split or its `holdout` sets aside.
    An image is a path, a file's bytes or a PIL image.

    Args:
        data: a folder or table of labelled images, a preset, a mapping as under `datasets`, or rows in memory.
        model: a preset, a Hugging Face id, or a mapping as under `models`.
        method: anything that `methods` takes.
        config: a config file. Its first data set and model are the defaults of `data` and `model`.
        settings: any other top-level settings, such as `shots=16` or `cache_dir="cache"`.

    Raises:
        CirclesError: for any problem with the settings, the data or the model.
    """

    def __init__(
        self,
        data: Entry | rows.Rows | None = None,
        model: Entry | None = None,
        method: str | Mapping[str, Any] = "circles",
        *,
        config: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        files, in_memory = [Path(config)] if config else [], rows.are_rows(data)
        loaded = load(
            files, settings, dataset={"name": rows.NAME, "path": "."} if in_memory else data, model=model, method=method
        )
        cache = _cache_for(loaded, files)
        if in_memory:
            loaded = load(files, settings, dataset=rows.as_entry(data, cache), model=model, method=method)
        cell = cell_of(loaded)
        place = sources.ensure(cell.dataset, loaded.data_dir).absolute()
        chosen = cell.settings
        dataset = prepare(
            cell.dataset,
            place,
            cache,
            seed=chosen.seed,
            exif=chosen.exif,
            bad_images=chosen.bad_images,
            for_scores=False,
        )
        require_sound(dataset, cell.dataset.name)
        self._start(Session.on_its_pool(cell, replace(dataset, queries=[]), cache))

    @classmethod
    def _of(cls, session: Session) -> Self:
        answerer = cls.__new__(cls)
        answerer._start(session)
        return answerer

    def _start(self, session: Session, loaded_from: os.stat_result | None = None) -> None:
        session.pipeline.runners.continues_files = True
        self._session, self._lock, self._saving = session, session.pipeline.runners.lock, threading.Lock()
        self._loaded_from, self._saved_size = loaded_from, len(self)

    @classmethod
    def load(
        cls, file: str | os.PathLike[str], model: Entry | None = None, *, trust_code: bool = False, **settings: Any
    ) -> Self:
        """Opens what `save` wrote. It needs neither the data nor a cache, and keeps no cache unless given `cache_dir`.

        Args:
            model, settings: replace those of the file, as for a server's new address.
            trust_code: lets the file name any code on this machine, and not only your own, unedited classes.
        """
        answerer, cache = cls.__new__(cls), Path(tempfile.mkdtemp(prefix="circles-"))
        weakref.finalize(answerer, _remove_cache, cache, os.getpid())
        with _without_collecting_garbage():
            answerer._start(saving.restore(Path(file), cache, model, settings, trust_code), os.stat(file))
        return answerer

    def save(self, file: str | os.PathLike[str]) -> None:
        """Writes one file with the examples, their pictures and vectors, the prompts and the settings, but no key."""
        with self._saving:  # so that a later save is never replaced by an earlier one
            target = saved_files.output(Path(file), saving.KIND, self._session.pipeline.runners.cache)
            with self._lock:
                if self._saved_size < len(self):  # A loaded Answerer tunes on all its examples, and both must agree.
                    self._session.pipeline.fitted.clear()
                saved, self._saved_size = saving.snapshot(self._session), len(self)
            if self._loaded_from and os.path.exists(file) and _is_same_file(os.stat(file), self._loaded_from):
                target.allow_replacing()
            saved_files.write(target, saving.KIND, saved)

    def warm_up(self) -> Self:
        """Does now what the first question would wait for: it loads the models, embeds the examples and fits."""
        with self._lock:
            warming.warm_up(self._session)
        return self

    def __len__(self) -> int:
        """The number of examples."""
        return len(self._session.dataset.pool)

    @property
    def notes(self) -> list[str]:
        """What to know about the data, such as images that were skipped."""
        return list(self._session.dataset.notes)

    @property
    def explanation(self) -> str | None:
        """For `auto` and `fused`, what they chose on the pool, and why."""
        with self._lock:
            decision = self._session.decision
        return " ".join([decision.explanation, *decision.notes]) if decision else None

    def ask(self, image: ImageLike, question: str | None = None, choices: Sequence[str] = ()) -> Answer:
        """Answer about one image. `question` defaults to the pool's, and `choices` makes it multiple choice."""
        return self._answers([(image, question, choices)])[0]

    def ask_many(
        self,
        images: Iterable[ImageLike],
        question: str | Iterable[str | None] | None = None,
        choices: Sequence[str] | Sequence[Sequence[str]] = (),
    ) -> list[Answer]:
        """Like `ask` for each image, but the models get them in batches.

        `question` and `choices` hold for all images, or are lists with an entry for each image.
        """
        if isinstance(images, str | bytes) or not isinstance(images, Iterable):
            raise CirclesError("`ask_many` takes a list of images. For one, use `ask`.")
        has_questions = isinstance(question, Iterable) and not isinstance(question, str)
        has_choices = isinstance(choices, list | tuple) and any(isinstance(entry, list | tuple) for entry in choices)
        images = list(images) if has_questions or has_choices else images
        questions = _one_each(question, images, "question") if has_questions else itertools.repeat(question)
        options = _one_each(choices, images, "choices") if has_choices else itertools.repeat(choices)
        batches = self._session.batches(zip(images, questions, options, strict=False))
        return [answer for batch in batches for answer in self._answers(batch)]

    def examples(self, image: ImageLike, question: str | None = None, choices: Sequence[str] = ()) -> list[Shown]:
        """The examples that `ask` would show, in prompt order. The model is not asked for the answer."""
        (query,), contents = self._session.queries([image], question, choices)
        with self._lock:
            pipeline, planned = self._session.chosen()
            job = pipeline.job(planned, [query], contents)
            if planned.stage is predictions.STAGE:
                records = [record for record, _ in predictions.prompts(job)]
            else:
                records = job.output_of(planned)
            return [self._shown(example) for record in records for example in record.examples]

    def add(self, image: ImageLike, answer: str, question: str | None = None, choices: Sequence[str] = ()) -> None:
        """Make an image an example, from the next question on. What the method has tuned or chosen stays."""
        with self._lock:
            self._session.add(image, answer, question, choices)

    def messages(
        self, image: ImageLike, question: str | None = None, choices: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """The prompt that `ask` would send, as OpenAI-style chat messages with the images inside."""
        queries, contents = self._session.queries([image], question, choices)
        cell = self._session.cell
        with self._lock:
            (pipeline, planned), decision = self._session.chosen(), self._session.decision
            has_prompt = planned.stage is predictions.STAGE and not (decision and decision.weight)
            built = predictions.prompts(pipeline.job(planned, queries, contents)) if has_prompt else []
        if not built or not cell.model:
            raise CirclesError(f"{cell.method.name} has no one prompt for this image. Use `ask`, or another method.")
        _, requests = built[0]
        return messages_for(cell.model, requests[0])

    ask_async = _in_a_thread(ask)
    ask_many_async = _in_a_thread(ask_many)
    examples_async = _in_a_thread(examples)
    messages_async = _in_a_thread(messages)
    add_async = _in_a_thread(add)
    save_async = _in_a_thread(save)

    def _answers(self, asked: Sequence[tuple[ImageLike, Any, Any]]) -> list[Answer]:
        queries, contents = list[Item](), dict[str, bytes]()
        for image, question, choices in asked:
            (query,), content = self._session.queries([image], question, choices)
            is_repeated = any(other.id == query.id for other in queries)
            queries.append(replace(query, id=f"{query.id}#{len(queries)}") if is_repeated else query)
            contents |= content
        pictures = map(replace(self._session.dataset, in_memory=contents).picture, queries)
        with self._lock:
            return list(map(self._answer, self._session.predict(queries, contents), pictures))

    def _shown(self, example: UsedExample) -> Shown:
        item = self._session.pipeline.by_id[example.id]
        answer = example.shown or str(item.answer)
        return Shown(item.id, example.source, item.question, answer, self._session.dataset.picture(item))

    def _answer(self, record: Prediction, picture: Picture) -> Answer:
        written = record.captions or []
        return Answer(
            text=record.prediction,
            question=record.question,
            picture=picture,
            attributes=[caption.attribute for caption in written] or [*(record.attributes or ())],
            captions=[caption.caption for caption in written],
            examples=list(map(self._shown, record.examples)),
            tokens=record.tokens,
            confidence=record.confidence,
            scores=record.scores,
        )


def _one_each(values: Any, images: Any, name: str) -> list[Any]:
    if len(values := list(values)) != len(images):
        raise CirclesError(f"`{name}` has {len(values)} entries for {len(images)} images. Give one for each image.")
    return list(values)


def _cache_for(config: Config, files: Sequence[Path]) -> Path:
    """Unless `cache_dir` is set: the cache in the working folder, or else the one of the project that has the data."""
    data = config.datasets[0].path or config.datasets[0].root
    folders = [Path.cwd(), *(folder for place in (*files, data) if place for folder in place.absolute().parents)]
    caches = [folder / config.cache_dir for folder in folders if "cache_dir" not in config.model_fields_set]
    usable = (cache for cache in caches if (cache / OWN_FOLDER_MARK).exists() and os.access(cache, os.W_OK))
    return next(usable, config.cache_dir.absolute())


@contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """While 100,000 examples are made, Python's collector would walk through them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _remove_cache(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A web server's forked worker shares the folder.
        shutil.rmtree(folder, ignore_errors=True)


def _is_same_file(first: os.stat_result, second: os.stat_result) -> bool:
    return os.path.samestat(first, second) and first.st_mtime_ns == second.st_mtime_ns
