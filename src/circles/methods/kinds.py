"""The kinds of method, and the contract that they share.

`method.fit(pool)` returns what the method has learned, as plain data. That object then has `select(queries)` if it
chooses examples or `predict(queries)` if it answers, and `add(examples)` to take more examples without tuning again.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from circles.methods.candidates import Candidate
from circles.methods.items import COUNTERFACTUAL_NEEDS, Items, Need

Plan = TypeVar("Plan", covariant=True)
Needs = Collection[Need] | Callable[..., Collection[Need]]  # a function gets the method's arguments
VLM_TOOLS = frozenset({"vlm", "label_scores", "answer_scores"})
TOOLS = VLM_TOOLS | {"embed"}  # the keywords that get a function of `pipeline/tools.py`


@dataclass(frozen=True)
class Setting:
    """Makes a keyword of a built-in method a top-level key of the config: `Annotated[int, Setting(at_least=2)] = 4`."""

    at_least: float | None = None
    at_most: float | None = None
    below: float | None = None
    names_a_selector: bool = False


class Route(NamedTuple):
    """Where a cascade sends the queries that its classifier is unsure of."""

    selector: str
    share: float  # of the queries, roughly


class Planner(Protocol[Plan]):
    """The chains of stages that can lead to predictions. Each kind of method picks its own."""

    def answered_by_vlm(self, route: Route | None = None) -> Plan: ...

    def answered_by_classifier(self) -> Plan: ...

    def answered_by_best_of(self, candidates: Callable[[bool], Sequence[Candidate]]) -> Plan: ...


@dataclass(frozen=True)
class FittedFunction:
    """The short form of a method is a function of the pool and the queries. All that it learns is the pool itself."""

    function: Callable[..., Any]
    pool: Items
    arguments: Mapping[str, Any]

    def select(self, queries: Items) -> Any:
        return self.function(self.pool, queries, **self.arguments)

    predict = select

    def add(self, examples: Items) -> "FittedFunction":
        return replace(self, pool=self.pool.extended(examples))


@dataclass(frozen=True, kw_only=True)
class Method:
    name: str
    function: Callable[..., Any]  # the short form, or a class with `fit`
    keywords: tuple[str, ...] = ()  # the settings and parameters that it takes
    defaults: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # the annotation of each keyword that is a `Setting`
    tools: frozenset[str] = frozenset()
    calls: int | str = 1  # how often its tools ask the VLM for each query, or the keyword that says so
    needs: Needs = ()
    ignores: Callable[..., Collection[str]] | None = None  # the keywords that have no effect, given the arguments
    closed: bool = False  # it applies only to a closed set of classes
    together: bool = False  # its result for one query depends on the others, so it must get them all at once
    names: str | None = None  # a phrase with {} for a class, whose vector it needs
    described: bool = False  # that phrase includes the class's description, and is averaged with the bare name
    after: str | None = None  # a classifier whose verdicts it reads
    ranked_by: str | None = None  # the keyword that says how many classes of each verdict's ranking it reads
    oracle: bool = False  # it reads each query's true label, so its score is marked as an upper bound
    version: int = 1  # raise it when the same pool and settings would give other results
    decorated: bool = True

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def fit(self, pool: Items, **arguments: Any) -> Any:
        """`arguments` are the values of its keywords and tools."""
        if inspect.isclass(self.function):
            return cast(Any, self.function).fit(pool, **arguments)
        return FittedFunction(self.function, pool, arguments)

    def plan(self, planner: Planner[Plan], arguments: Mapping[str, Any]) -> Plan:
        raise NotImplementedError

    def needs_with(self, arguments: Mapping[str, Any]) -> set[Need]:
        return set(self.needs(**arguments) if callable(self.needs) else self.needs)

    @property
    def asks_vlm(self) -> bool:
        return bool(self.tools & VLM_TOOLS)

    @property
    def shows_examples(self) -> bool:
        return True

    def runs_with(self, has_model: bool, any_model: bool) -> bool:
        """Whether a table lists it under a model, or under none. `any_model` says whether the experiment has one."""
        return has_model


@dataclass(frozen=True, kw_only=True)
class Selector(Method):
    """It chooses the examples, and the VLM answers."""

    zero_shot: bool = False
    needs_a_dataset: bool = False  # for what its other facts do not show, such as labels or a vocabulary

    @property
    def on_plain_vectors(self) -> bool:
        """Whether `circles.select` offers it."""
        return not (self.closed or self.tools or self.needs_a_dataset)

    def plan(self, planner: Planner[Plan], arguments: Mapping[str, Any]) -> Plan:
        return planner.answered_by_vlm()

    @property
    def shows_examples(self) -> bool:
        return not self.zero_shot


@dataclass(frozen=True, kw_only=True)
class Predictor(Method):
    """A classifier: it gives the answer itself."""

    def plan(self, planner: Planner[Plan], arguments: Mapping[str, Any]) -> Plan:
        return planner.answered_by_classifier()

    @property
    def shows_examples(self) -> bool:
        return False

    def runs_with(self, has_model: bool, any_model: bool) -> bool:
        has_captions = not callable(self.needs) and bool(COUNTERFACTUAL_NEEDS.intersection(self.needs))
        return has_model == (self.asks_vlm or has_captions)


@dataclass(frozen=True, kw_only=True)
class Cascade(Method):
    """The classifier named in `after` answers where it is sure. The function returns the `Route` of the rest."""

    def plan(self, planner: Planner[Plan], arguments: Mapping[str, Any]) -> Plan:
        return planner.answered_by_vlm(self.function(**arguments))


@dataclass(frozen=True, kw_only=True)
class Strategy(Method):
    """It tries other methods on held-out pool images, and answers with the best.

    Its function gets the `Trials` and returns a `Choice`, which is what it has learned.
    """

    candidates: Callable[..., Sequence[Candidate]]  # gets whether there is a model, and the arguments
    optional_model: bool = False

    def fit(self, pool: Any, **arguments: Any) -> Any:
        """Its pool comes divided into folds, as `Trials`."""
        return self.function(pool, **arguments)

    def plan(self, planner: Planner[Plan], arguments: Mapping[str, Any]) -> Plan:
        return planner.answered_by_best_of(lambda has_model: self.candidates(has_model, **arguments))

    def runs_with(self, has_model: bool, any_model: bool) -> bool:
        return has_model or (self.optional_model and not any_model)
