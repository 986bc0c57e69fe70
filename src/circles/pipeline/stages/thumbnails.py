"""Gathers queries, their answers and small copies of their images, for figures and the report."""

import base64
import json
import math
from collections.abc import Sequence

import msgspec
from msgspec.structs import asdict, replace

from circles.datasets.items import Dataset, Item
from circles.errors import CirclesError
from circles.images.decoding import Picture, encode
from circles.pipeline import roles
from circles.pipeline.artifacts import AnyArtifact, Stage
from circles.pipeline.job import Job
from circles.pipeline.outputs import single
from circles.pipeline.records import Caption, Metrics, Prediction, Stored, UsedExample
from circles.pipeline.roles import Role
from circles.pipeline.stages.experiments import RowLabels
from circles.pipeline.stages.sources import entry_of
from circles.storage.hashing import digest


class ThumbnailSettings(Stored):
    showcase: bool  # Choose queries that compare the last row with the first.
    side: int
    rows: list[RowLabels]  # a row is there once per seed
    queries: int | None = None  # the size of the sample, to which mistakes are added
    bytes: int | None = None  # the data set's share of `REPORT_BYTES`; it also gets what the others leave unused
    ids: list[str] = []  # the queries to show, if they were chosen
    taken: list[str] = []  # the queries that another figure shows


class CaseAnswer(RowLabels, kw_only=True):
    prediction: str
    captions: list[Caption]
    examples: list[UsedExample]
    right: bool | None
    attributes: list[str] | None = None  # where the prompt has them as text


class Case(Stored):
    id: str
    image: str
    question: str
    references: list[str]
    answers: list[CaseAnswer]


class PoolCase(Stored):
    image: str
    answer: str
    question: str
    options: tuple[str, ...] = ()


class Thumbnails(Stored):
    dataset: str
    total: int
    cases: list[Case]
    pool: dict[str, PoolCase]
    images: dict[str, str]  # WebP in base64, by the picture's key
    pictures: dict[str, str] = {}  # each query's key in `images`, also if the query is not in `cases`
    large: dict[str, str] = {}  # larger copies of `images`, as far as there is room


THUMBNAILS = Role[Thumbnails]("thumbnails")
REPORT_BYTES = 16_000_000  # for the query browser; tables and figures get the rest of the report's 25 MB
LARGE_SIDE, MOST_LARGE = 384, 400
MOST_CASES = 1000  # At most this many mistakes are shown with their examples.
BESIDE_TEXT = 0.75  # the images' share of the size limit, because many mistakes also bring much text


def cell_role(number: int) -> Role[Metrics]:
    return Role(f"cell:{number}")


def thumbnails(job: Job[ThumbnailSettings]) -> Thumbnails:
    dataset, settings = job.labelled, job.settings
    rows = [(labels, job.artifact.parent(cell_role(number))) for number, labels in enumerate(settings.rows)]
    rows = [(labels, metrics) for labels, metrics in rows if not job.about_of(metrics).not_applicable]
    right = [_right_answers(job.output_of(metrics)) for _, metrics in rows]
    queries = sorted(dataset.queries, key=lambda query: digest("thumbnails", query.id))
    if settings.ids:
        queries = _chosen(dataset, settings.ids)
    elif settings.showcase:
        queries = _showcase(queries, right[0], right[-1], settings.taken) if len(rows) > 1 else []
    sample = queries[: settings.queries]
    mistakes = _mistakes(queries[len(sample) :], right) if sample else []
    cases = {query.id: _case(dataset, query) for query in (*sample, *mistakes[:MOST_CASES])}
    for (labels, metrics), is_right in zip(rows, right, strict=True):
        for record in job.output_of(metrics.parent(roles.PREDICTIONS)):
            if record.id in cases:
                cases[record.id].answers.append(_answer(labels, record, is_right.get(record.id)))
    album, room = (
        _Album(dataset, entry_of(job.artifact).name, settings.side),
        REPORT_BYTES if settings.bytes else math.inf,
    )
    album.add_cases([(query, cases[query.id]) for query in sample], room)
    room *= BESIDE_TEXT
    album.add_cases([(query, cases[query.id]) for query in mistakes[:MOST_CASES]], room)
    album.add_pictures([*mistakes, *queries] if sample else [], room)
    if not settings.showcase:
        album.add_large(room)
    return album.content


def _right_answers(metrics: Metrics) -> dict[str, bool]:
    return {id: score == 1 for id, score in zip(metrics.ids, next(iter(metrics.per_query.values()), []), strict=True)}


def _chosen(dataset: Dataset, ids: list[str]) -> list[Item]:
    queries = {query.id: query for query in dataset.queries}
    if missing := [id for id in ids if id not in queries]:
        raise CirclesError(
            f"`ids`: '{missing[0]}' is not among the {len(queries):,} queries. Take an id from a table's .wins.csv or "
            f"from the report, such as '{dataset.queries[0].id}', or raise `limit`."
        )
    return [queries[id] for id in ids]


def _showcase(
    queries: list[Item], reference: dict[str, bool], subject: dict[str, bool], taken: list[str]
) -> list[Item]:
    """The first query that only the subject gets right, two failures and another success, each of another image."""
    shown, images = [], {query.copy_group for query in queries if query.id in taken}
    for right, beats_reference in ((True, True), (False, False), (False, False), (True, False)):
        for query in queries:
            fits = subject.get(query.id) is right and not (beats_reference and reference.get(query.id))
            if fits and query.copy_group not in images:
                shown.append(query)
                images.add(query.copy_group)
                break
    return shown


def _mistakes(queries: list[Item], right: list[dict[str, bool]]) -> list[Item]:
    """The queries that some row gets wrong, those of the best rows first. Queries that all get wrong come last."""
    ranked = sorted(right, key=lambda row: -sum(row.values()))
    verdicts = {query.id: [row.get(query.id) for row in ranked] for query in queries}
    return sorted(
        (query for query in queries if False in verdicts[query.id]),
        key=lambda query: (
            True not in verdicts[query.id],
            len(set(verdicts[query.id][:2])) == 1,
            verdicts[query.id].index(False),
        ),
    )


def _case(dataset: Dataset, query: Item) -> Case:
    references = list(dict.fromkeys(query.references))
    return Case(
        id=query.id, image=dataset.picture(query).key, question=query.question, references=references, answers=[]
    )


def _answer(labels: RowLabels, record: Prediction, right: bool | None) -> CaseAnswer:
    return CaseAnswer(
        **asdict(labels),
        prediction=record.prediction,
        captions=[replace(caption, reply=None) for caption in record.captions or ()],
        examples=[
            UsedExample(id=example.id, source=example.source, shown=example.shown, attribute=example.attribute)
            for example in record.examples
        ],
        right=right,
        attributes=record.attributes,
    )


class _Album:
    """Each method adds until the next query would take the whole beyond `room`, in bytes."""

    def __init__(self, dataset: Dataset, name: str, side: int) -> None:
        self.dataset, self.side, self.size = dataset, side, 0
        self.content = Thumbnails(
            dataset=name, total=len(dataset.queries), cases=[], pool={}, images={}, pictures={}, large={}
        )

    def add_cases(self, cases: Sequence[tuple[Item, Case]], room: float) -> None:
        pool, picture = {item.id: item for item in self.dataset.pool}, self.dataset.picture
        for query, case in cases:
            shown = [pool[example.id] for answer in case.answers for example in answer.examples]
            items = {
                item.id: PoolCase(
                    image=picture(item).key, answer=str(item.answer), question=item.question, options=item.options
                )
                for item in shown
                if item.id not in self.content.pool
            }
            if not self._add_if_fits([query, *shown], [case, items], room):
                return
            self.content.cases.append(case)
            self.content.pool |= items

    def add_pictures(self, queries: Sequence[Item], room: float) -> None:
        for query in queries:
            if query.id not in self.content.pictures:
                entry = {query.id: self.dataset.picture(query).key}
                if not self._add_if_fits([query], entry, room):
                    return
                self.content.pictures |= entry

    def add_large(self, room: float) -> None:
        """The queries' pictures come before the examples'."""
        items = {item.id: item for item in self.dataset.pool}
        queries = {query.id: query for query in self.dataset.queries}
        shown = [*(queries[case.id] for case in self.content.cases), *(items[name] for name in self.content.pool)]
        for picture in list(dict.fromkeys(map(self.dataset.picture, shown)))[:MOST_LARGE]:
            image = thumbnail(picture, LARGE_SIDE, 50)
            if self.size + len(image) > room:
                return
            if image != self.content.images[picture.key]:
                self.size += len(image)
                self.content.large[picture.key] = image

    def _add_if_fits(self, items: list[Item], text: object, room: float) -> bool:
        images = {
            picture.key: thumbnail(picture, self.side, 50 if self.side < 150 else 85)
            for picture in dict.fromkeys(map(self.dataset.picture, items))
            if picture.key not in self.content.images
        }
        size = self.size + len(json.dumps(msgspec.to_builtins([text, images])))
        if size <= room:
            self.size = size
            self.content.images |= images
        return size <= room


def thumbnail(picture: Picture, side: int, quality: int) -> str:
    small = picture.load()
    small.thumbnail((side, side))
    return base64.b64encode(encode(small, "WEBP", quality=quality)).decode()


def _predictions(artifact: AnyArtifact) -> list[AnyArtifact]:
    return [parent.parent(roles.PREDICTIONS) for parent in artifact.inputs.values() if parent.has(roles.PREDICTIONS)]


STAGE = Stage(
    "thumbnails",
    ThumbnailSettings,
    single("thumbnails.json", Thumbnails),
    thumbnails,
    opens_images=True,
    also_reads=_predictions,
    version=2,
)
