"""Chooses each query's examples."""

import operator
from functools import partial
from typing import Any

from circles.errors import NotApplicable
from circles.methods.items import Chosen, Example, require_pool
from circles.pipeline import placebos, roles
from circles.pipeline.artifacts import Stage
from circles.pipeline.calls import Call, MethodSettings, is_oracle, method_version
from circles.pipeline.folds import records_by_fold
from circles.pipeline.job import Job
from circles.pipeline.outputs import lines
from circles.pipeline.records import Caption, Selection, Stored, added


class Budget(Stored):
    shots: int


def shots_of(settings: MethodSettings) -> int:
    """Every selector's spec has it, whether or not its function takes it."""
    return Budget.restored(settings.arguments).shots


@records_by_fold
def retrieval(job: Job[MethodSettings]) -> list[Selection]:
    shots, written = shots_of(job.settings), job.by_id(roles.CAPTIONS)
    call = Call(job, partial(require_pool, shots, counted="different images" if job.settings.one_per_image else ""))
    expected = f"a list of at most {shots} pool rows from 0 to {len(call.pool) - 1}"
    records, sources, placebo_seed = [], set[str](), job.settings.random_counterfactuals
    for query, result, used in zip(job.dataset.queries, call.select(expected), call.captions, strict=True):
        chosen = result if isinstance(result, Chosen) else Chosen(result)
        try:
            examples = [_checked(example, call.method.decorated) for example in chosen.examples]
        except (TypeError, ValueError):
            raise call.mistake(expected) from None
        if len(examples) > shots or not all(0 <= example.index < len(call.pool) for example in examples):
            raise call.mistake(expected)
        if chosen.options is not None and not (chosen.options and set(chosen.options) <= set(job.dataset.classes)):
            raise call.mistake("`options` that are among `pool.classes`")
        if any(example.attribute is not None and not 0 <= example.attribute < len(used) for example in examples):
            raise call.mistake("examples whose `attribute` is the number of one of the query's `captions` or `changes`")
        if "captions" not in call.needs:
            examples, used = _without_unused_changes(examples, used)
        sources |= {example.source for example in examples}
        if placebo_seed is not None:
            examples = placebos.with_random_counterfactuals(examples, query, len(call.pool), placebo_seed)
        record = Selection(
            id=query.id,
            examples=[call.record_of(example, query) for example in examples],
            options=None if chosen.options is None else list(map(str, chosen.options)),
            selection_tokens=call.tokens.get(query.id),
        )
        if captions := written.get(query.id):
            record.captions, record.selection_tokens = used, added(captions.tokens, call.tokens[query.id])
            record.fallback = not all(caption.caption for caption in used)
        records.append(record)
    if placebo_seed is not None and "counterfactual" not in sources and not all(record.fallback for record in records):
        raise NotApplicable("no example has the `source` counterfactual, so the placebo has nothing to replace")
    return records


def _without_unused_changes(examples: list[Example], changes: list[Caption]) -> tuple[list[Example], list[Caption]]:
    """A method may be offered more changes than it makes. An unusable change stays, since it explains a fallback."""
    made = {example.attribute for example in examples}
    kept = [number for number, change in enumerate(changes) if number in made or not change.caption]
    renumbered = [
        example if example.attribute is None else example._replace(attribute=kept.index(example.attribute))
        for example in examples
    ]
    return renumbered, [changes[number] for number in kept]


def _checked(example: Any, decorated: bool) -> Example:
    if not (isinstance(example, Example) and decorated):
        return Example(operator.index(example.index if isinstance(example, Example) else example))
    index, source, score, attribute, shared = example
    return Example(
        operator.index(index),
        str(source),
        None if score is None else round(float(score), 6),
        None if attribute is None else operator.index(attribute),
        bool(shared),
    )


STAGE = Stage(
    "retrieval",
    MethodSettings,
    lines("retrieval.jsonl", Selection),
    retrieval,
    method_version=method_version,
    is_oracle=is_oracle,
)
