"""Finds the changes that a shift searches for: an attribute, and the values that it could have.

A change is stored as a `Caption` whose text is a short phrase, so that prompts, placebos and reports treat both alike.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from circles.datasets.items import Dataset, Item
from circles.errors import NotApplicable
from circles.evaluation.attribute_matching import by_mention
from circles.pipeline.prompt_runner import PromptRunner, vocabulary
from circles.pipeline.records import Attributes, Caption, Captions, change_phrase
from circles.pipeline.stages.attributes import picked
from circles.prompts import parsers

EVERY_VALUE, ONE_VALUE = "sweep", "shift"  # the styles of the stage `captions` that this module writes
TEMPLATES = {EVERY_VALUE: ("changes", "pick"), ONE_VALUE: ("changes", "pick", "value", "other")}
OTHER_VALUES = 3  # how many values the model is asked to think of, besides the image's own
TOKENS_PER_ATTRIBUTE = 64


class _Attribute(NamedTuple):
    name: str
    values: Sequence[str]
    old: str | None = None  # its value in the query's image
    new: str | None = None  # the one other value that the model proposes


def changes(
    dataset: Dataset,
    queries: Sequence[Item],
    runner: PromptRunner | None,
    true_attributes: Mapping[str, Attributes],
    style: str,
    count: int,
) -> list[Captions]:
    """Per query, the changes of `count` attributes. `true_attributes` are the oracle's, if it is used."""
    replies: dict[str, str] = {}
    if true_attributes:
        attributes = {query.id: _annotated(true_attributes[query.id], vocabulary(dataset)) for query in queries}
    elif runner and "changes" in runner.templates and not dataset.vocabulary:
        attributes, replies = _thought_of(runner, dataset, queries, count)
    else:
        attributes = _from_vocabulary(runner, dataset, queries, count)
    if runner and style == ONE_VALUE:
        attributes = _with_both_values(runner, dataset, queries, attributes)
    records = []
    for query in queries:
        found = [attribute for attribute in attributes[query.id] if len(set(attribute.values)) > 1]
        captions = [caption for attribute in found for caption in _captions(attribute, style)]
        missing = Caption(attribute=None, caption=None, reason="no attribute with values", reply=replies.get(query.id))
        captions += [missing] * (count - len(found))
        records.append(Captions(id=query.id, captions=captions, tokens=runner.tokens[query.id] if runner else 0))
    return records


def most_calls(style: str, count: int, is_annotated: bool) -> int:
    """Per query. For each attribute the model is asked which it is, and for a shift its old and its new value."""
    if is_annotated:
        return count * (style == ONE_VALUE)
    return count * (3 if style == ONE_VALUE else 1)


def _annotated(listed: Attributes, values: Mapping[str, Sequence[str]]) -> list[_Attribute]:
    """The oracle names an attribute together with its value. An image can have two values of one attribute."""
    attributes: dict[str, _Attribute] = {}
    for name, _, value in (trait.partition(": ") for trait in listed.attributes):
        if name in values:
            attributes.setdefault(name, _Attribute(name, values[name], value))
    return list(attributes.values())


def _thought_of(
    runner: PromptRunner, dataset: Dataset, queries: Sequence[Item], count: int
) -> tuple[dict[str, list[_Attribute]], dict[str, str]]:
    """The attributes and values that the model writes down, and its replies."""
    variables = [
        {"image": dataset.picture(query), "question": query.question, "count": count, "others": OTHER_VALUES}
        for query in queries
    ]
    ids = [query.id for query in queries]
    replies = dict(zip(ids, runner.ask("changes", ids, variables, TOKENS_PER_ATTRIBUTE * count), strict=True))
    attributes = {
        query_id: [
            _Attribute(name, values[: OTHER_VALUES + 1], old=values[0], new=values[1])
            for name, values in parsers.attribute_values(reply.text, count, reply.cut_off).items()
        ]
        for query_id, reply in replies.items()
    }
    return attributes, {query_id: reply.text for query_id, reply in replies.items()}


def _from_vocabulary(
    runner: PromptRunner | None, dataset: Dataset, queries: Sequence[Item], count: int
) -> dict[str, list[_Attribute]]:
    """The model picks the attributes. With no model, or nothing to pick, they are those that the question mentions."""
    if not (runner or dataset.vocabulary):
        raise NotApplicable("with no model, it needs a data set with a `vocabulary`")
    values = vocabulary(dataset)
    if runner and len(values) > count:
        picks = picked(runner, dataset, queries, count)
    else:
        mentioned = {question: by_mention(values, question)[:count] for question in {item.question for item in queries}}
        picks = [mentioned[query.question] for query in queries]
    return {
        query.id: [_Attribute(name, values[name]) for name in names]
        for query, names in zip(queries, picks, strict=True)
    }


def _with_both_values(
    runner: PromptRunner, dataset: Dataset, queries: Sequence[Item], attributes: Mapping[str, list[_Attribute]]
) -> dict[str, list[_Attribute]]:
    """Asks for each old and new value that is not known yet, in the words that `circles` uses with short prompts."""
    pictures = {query.id: dataset.picture(query) for query in queries}
    known = {(query_id, attribute.name): attribute for query_id, found in attributes.items() for attribute in found}

    def ask(template: str, options: dict[tuple[str, str], list[str]]) -> dict[tuple[str, str], str | None]:
        variables = [
            {"image": pictures[query_id], "attribute": name, "value": known[query_id, name].old}
            for query_id, name in options
        ]
        ids = [query_id for query_id, _ in options]
        return dict(zip(options, runner.choose(template, ids, variables, list(options.values())), strict=True))

    without_old = {key: list(attribute.values) for key, attribute in known.items() if not attribute.old}
    known |= {key: known[key]._replace(old=value) for key, value in ask("value", without_old).items()}
    others = {key: _others(attribute) for key, attribute in known.items() if attribute.old and not attribute.new}
    open_choices = {key: values for key, values in others.items() if len(values) > 1}
    known |= {key: known[key]._replace(new=value) for key, value in ask("other", open_choices).items()}
    return {
        query_id: [known[query_id, attribute.name] for attribute in found] for query_id, found in attributes.items()
    }


def _others(attribute: _Attribute) -> list[str]:
    return [value for value in attribute.values if value != attribute.old]


def _captions(attribute: _Attribute, style: str) -> list[Caption]:
    """Where no model has proposed a shift's new value, all candidates are listed, and the selector picks one."""
    if style == EVERY_VALUE:
        old, values = None, attribute.values
    else:
        old, values = attribute.old, [attribute.new] if attribute.new else _others(attribute)
    return [
        Caption(attribute=attribute.name, caption=change_phrase(attribute.name, value), old_value=old, new_value=value)
        for value in values
    ]
