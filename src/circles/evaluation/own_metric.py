"""A user's metric: a function that scores one answer from 0 to 1."""

import inspect
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from circles import plugins
from circles.datasets.items import Item
from circles.errors import CirclesError, unknown

# What the function can ask for by its parameters' names. Its first parameter always gets the prediction.
ARGUMENTS: dict[str, Callable[[Item], Any]] = {
    "references": lambda query: list(query.references),
    "reference": lambda query: query.answer,
    "answer": lambda query: query.answer,
    "question": lambda query: query.question,
    "choices": lambda query: list(query.options),
}
TAKEN = ("acc", "em", "f1", "vqa", "tokens", "gain", "worst_group", "average_em", "average_f1")


def name_of(reference: str) -> str:
    """The metric's name in tables: the function's, unless a table uses that for something else."""
    name = reference.rpartition(":")[2]
    return f"{name}_own" if name in TAKEN or name.endswith("_sd") else name


def scores(reference: str, queries: Sequence[Item], predictions: Sequence[str]) -> list[float]:
    function = plugins.load(reference)
    names, values = _asked_for(function, reference), []
    for query, prediction in zip(queries, predictions, strict=True):
        try:
            value = function(prediction, **{name: ARGUMENTS[name](query) for name in names})
        except Exception as error:
            raise CirclesError(
                f"metric: {reference} failed on the answer {prediction!r:.60} to {query.id}, with {error!r:.200}. "
                "Correct the function. The model's answers are kept."
            ) from None
        if not (isinstance(value, Real | np.bool_) and 0 <= float(value) <= 1):
            raise CirclesError(
                f"metric: {reference} gave {value!r:.60} for the answer {prediction!r:.60} to {query.id}. It must "
                "return a number from 0 (wrong) to 1 (right)."
            )
        values.append(float(value))
    return values


def _asked_for(function: Any, reference: str) -> list[str]:
    parameters = list(inspect.signature(function).parameters.values()) if callable(function) else []
    if not parameters:
        raise CirclesError(f"metric: {reference} must be a function such as `def score(prediction, references)`.")
    named = [
        parameter
        for parameter in parameters[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    for parameter in named:
        if parameter.name not in ARGUMENTS and parameter.default is parameter.empty:
            raise CirclesError(f"metric: {reference}: {unknown('parameter', parameter.name, ARGUMENTS)}")
    return [parameter.name for parameter in named if parameter.name in ARGUMENTS]
