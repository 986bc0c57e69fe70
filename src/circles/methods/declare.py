"""How a method declares itself, and how it is found. Ours and a user's take the same decorators.

A method's keywords name the settings that are both hashed and passed to it. The others are its `TOOLS`.
"""

import importlib
import inspect
import json
import pkgutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

from circles import plugins
from circles.errors import CirclesError, unknown
from circles.methods.items import COUNTERFACTUAL_NEEDS, Items, Need, Vectors
from circles.methods.kinds import TOOLS, Method, Needs, Predictor, Selector, Setting

M = TypeVar("M", bound=Method)
IMAGES: tuple[Need, ...] = ("images",)
RESERVED = ("method", "code", "declared", "room", "marked_as")  # specs or tables have these beside the keywords
PACKAGES = ("selectors", "classifiers")


def declare(kind: type[Method], name: str | None = None, **facts: Any) -> Callable[[Any], Any]:
    """A decorator for a function, which becomes a `Method`, or for a class with `fit`, which stays a class."""

    def decorate(target: Any) -> Any:
        keywords = _keywords(target)
        parameters = [keyword for keyword in keywords if keyword.name not in TOOLS]
        declared = kind(
            name=name or target.__name__,
            function=target,
            keywords=tuple(keyword.name for keyword in parameters),
            defaults={keyword.name: keyword.default for keyword in parameters if keyword.default is not keyword.empty},
            settings={keyword.name: keyword.annotation for keyword in parameters if _is_setting(keyword.annotation)},
            tools=frozenset(keyword.name for keyword in keywords if keyword.name in TOOLS),
            **facts,
        )
        _check(declared)
        if not inspect.isclass(target):
            return declared
        # Its instances are what is fitted, so pickle must still find the class under its name.
        cast(Any, target).declaration = declared
        return target

    if callable(name):  # a bare `@method`
        target, name = name, None
        return decorate(target)
    return decorate


def _keywords(target: Any) -> list[inspect.Parameter]:
    is_class = inspect.isclass(target)
    if is_class and not inspect.ismethod(getattr(target, "fit", None)):
        raise CirclesError(f"The method {target.__name__}: give the class a @classmethod `fit(cls, pool)`.")
    parameters = list(inspect.signature(target.fit if is_class else target).parameters.values())
    positional = ["pool"] if is_class else ["pool", "queries"]
    for parameter in parameters[len(positional) :]:
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            raise CirclesError(
                f"The method {target.__name__}: put a * before `{parameter.name}`, "
                f"as in ({', '.join(positional)}, *, {parameter.name})."
            )
    return [parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def _is_setting(annotation: Any) -> bool:
    return any(isinstance(argument, Setting) for argument in get_args(annotation))


def _check(declared: Method) -> None:
    def refuse(problem: str) -> CirclesError:
        return CirclesError(f"The method {declared.name}: {problem}")

    if isinstance(declared.needs, str):
        raise refuse(f'`needs` is a set, such as {{"{declared.needs}"}}.')
    for need in () if callable(declared.needs) else declared.needs:
        if need not in get_args(Need):
            raise refuse(unknown("need", need, get_args(Need)))
    if not callable(declared.needs) and len(both := COUNTERFACTUAL_NEEDS.intersection(declared.needs)) > 1:
        raise refuse(f"`needs` can have only one of {' and '.join(map(repr, sorted(both)))}.")
    if taken := [keyword for keyword in declared.keywords if keyword in RESERVED]:
        raise refuse(f"a parameter can't be called `{taken[0]}`. Rename it.")
    if declared.calls not in declared.keywords and not (isinstance(declared.calls, int) and declared.calls > 0):
        raise refuse("`calls` is a whole number above 0, or the name of one of its keywords.")
    step = "predict" if isinstance(declared, Predictor) else "select"
    if inspect.isclass(declared.function) and not hasattr(declared.function, step):
        raise refuse(f"give the class a `{step}(self, queries)`.")
    try:
        json.dumps(declared.defaults, allow_nan=False)
    except (TypeError, ValueError):
        raise refuse("a parameter's default must be a number, text, list, mapping or None.") from None


def method(
    name: str | None = None,
    *,
    needs: Needs = IMAGES,
    names: str | None = None,
    after: str | None = None,
    closed: bool = False,
    together: bool = False,
    calls: int | str = 1,
) -> Callable[[Any], Any]:
    """Declare a selector, which returns each query's examples as pool rows or `Example`s.

    It is a `function(pool, queries, *, ...)`, or a class with a classmethod `fit(pool, *, ...)` and `select(queries)`.

    Args:
        needs: what it reads of its `Items` besides ids, texts and labels: images, questions, captions, changes,
            one change, pictures.
        names: a phrase such as "a photo of {}.", for `pool.class_vectors`.
        after: a built-in classifier, for `queries.verdicts`.
        closed: whether it applies only to a closed set of classes.
        together: whether it must get all queries at once, because its result for one depends on the others.
        calls: how often it asks the VLM for each query, or the keyword that says so. Only plans of cost read it.
    """
    return declare(Selector, name, needs=needs, names=names, after=after, closed=closed, together=together, calls=calls)


def classifier(
    name: str | None = None,
    *,
    needs: Needs = IMAGES,
    names: str | None = None,
    after: str | None = None,
    closed: bool = False,
    together: bool = False,
    calls: int | str = 1,
) -> Callable[[Any], Any]:
    """Like `method`, but it returns each query's answer as a text or a `Verdict`. A class has `predict(queries)`."""
    return declare(
        Predictor, name, needs=needs, names=names, after=after, closed=closed, together=together, calls=calls
    )


def _declaration(value: Any) -> Method | None:
    declared = vars(value).get("declaration") if inspect.isclass(value) else value
    return declared if isinstance(declared, Method) else None


@cache
def built_in() -> dict[str, Method]:
    methods: dict[str, Method] = {}
    for package in PACKAGES:
        for module in pkgutil.iter_modules([str(Path(__file__).parents[1] / package)]):
            values = vars(importlib.import_module(f"circles.{package}.{module.name}")).values()
            for declared in filter(None, map(_declaration, values)):
                if methods.setdefault(declared.name, declared) is not declared:
                    raise CirclesError(f"Two methods are called '{declared.name}'. Rename that of {module.name}.py.")
    return methods


def of_kind(kind: type[M]) -> dict[str, M]:
    return {name: declared for name, declared in built_in().items() if isinstance(declared, kind)}


def load(reference: str) -> Method:
    """A user's method, by its `file.py:name` or `module:name`."""
    target = plugins.load(reference)
    if declared := _declaration(target):
        return declared
    if not callable(target):
        raise CirclesError(f"'{reference}' is no function. Correct `function`.")
    if inspect.isclass(target) and hasattr(target, "fit"):
        raise CirclesError(f"'{reference}' is a class with no decorator. Add @circles.method or @circles.classifier.")
    return undecorated(target)


def undecorated(function: Callable[..., Any] | None) -> Selector:
    """A function without a decorator gets plain vectors, and the pool's labels."""

    def adapted(pool: Items, queries: Items, *, shots: int, seed: int) -> Any:
        assert function
        vectors = (Vectors(side.image, side.question) for side in (pool, queries))
        return function(*vectors, shots=shots, labels=list(pool.labels), seed=seed)

    selector: Selector = declare(Selector, "own", needs={"images", "questions"}, decorated=False)(adapted)
    return selector


# What planning knows of selections from a file. The stage `listed` reads them, so no function is called.
FROM_FILE = Selector(name="from-file", function=lambda: None, keywords=("shots",))


def to_json(method: Method) -> dict[str, Any] | None:
    """All that planning needs to know of a user's method, for when its file is not at hand."""
    if not method.decorated:
        return None
    if callable(method.needs):
        raise CirclesError(f"The method {method.name}: `needs` must be a set.")
    return {
        "answers": isinstance(method, Predictor),
        "keywords": list(method.keywords),
        "defaults": dict(method.defaults),
        "tools": sorted(method.tools),
        "needs": sorted(method.needs),
        "closed": method.closed,
        "names": method.names,
        "after": method.after,
    } | ({} if method.calls == 1 else {"calls": method.calls})


def from_json(description: dict[str, Any] | None) -> Method:
    """A method that can be planned, but not called."""
    stand_in = undecorated(None)
    if description is None:
        return stand_in
    facts: dict[str, Any] = description | {
        "keywords": tuple(description["keywords"]),
        "tools": frozenset(description["tools"]),
    }
    return (Predictor if facts.pop("answers") else Selector)(name="own", function=stand_in.function, **facts)
