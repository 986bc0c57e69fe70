"""A cell's artifacts. Each takes only the settings and inputs that it uses, so that cells share all they can."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from circles import limits
from circles.config.schema import Config
from circles.config.settings import CONTROLS, PLACEBOS, MethodEntry, Settings
from circles.datasets.entry import DatasetEntry
from circles.errors import CirclesError, unknown
from circles.methods.candidates import Candidate
from circles.methods.declare import built_in, of_kind
from circles.methods.items import COUNTERFACTUAL_NEEDS, Need
from circles.methods.kinds import Method, Predictor, Route, Selector
from circles.models.entries import EncoderEntry, ModelEntry, WeightsEntry
from circles.models.requests import USUAL_LIMIT
from circles.pipeline import changes as named_changes
from circles.pipeline import roles
from circles.pipeline.answer_prompt import AnswerSettings
from circles.pipeline.artifacts import LINKS, NO_MODEL, UNNAMED, AnyArtifact, Artifact, Parents, RuntimeConfig, Stage
from circles.pipeline.calls import USERS_METHOD, MethodSettings, PoolView
from circles.pipeline.catalogue import Catalogue, Found
from circles.pipeline.prompt_runner import AskingSettings
from circles.pipeline.records import STORED_LABELS, Metrics, Prediction, Selection, Stored
from circles.pipeline.roles import Role
from circles.pipeline.stages import (
    attributes,
    baselines,
    captions,
    choices,
    decisions,
    embeddings,
    items,
    listed,
    metrics,
    predictions,
    retrieval,
    selections,
    sources,
    verdicts,
    weights,
)
from circles.prompts.templates import SYSTEM, Templates, load
from circles.storage.files import require_file

S = TypeVar("S", bound=Stored)
A = TypeVar("A", bound=AskingSettings)
T = TypeVar("T")
WHOLE_POOL: dict[str, Any] = {"removed": 0, "per_class": None, "label_noise": 0, "shortcut_strength": None}
SHORTLISTER = "discriminant"  # whose best labels a numeric `shortlist` keeps


@dataclass(frozen=True)
class Cell:
    """One data set, model and method, with their settings: a cell of a table. It is the `Planner` of its method."""

    dataset: DatasetEntry
    model: ModelEntry | None
    method: MethodEntry
    settings: Settings
    parameters: Mapping[str, Any]  # the method's keywords that are not top-level settings
    data_dir: Path
    catalogue: Catalogue = field(compare=False)
    metric: str | None = None  # a user's function
    or_vote: bool = False
    query_seed: int | None = None  # where `seed` must not choose other queries
    route: Route | None = None  # in a cascade, the VLM gets only the queries that the classifier is unsure of

    @classmethod
    def of(
        cls,
        config: Config,
        catalogue: Catalogue,
        dataset: DatasetEntry,
        model: ModelEntry | None,
        entry: MethodEntry,
        changes: Mapping[str, Any],
    ) -> "Cell":
        method, changes = catalogue.method(entry).method, entry.changes | dict(changes)
        own_keywords = parameters_of(method)
        for key in changes:
            if key not in (known := [*Settings.model_fields, *own_keywords]):
                raise CirclesError(f"methods: {entry.name}: {unknown('setting', key, known)}")
        parameters = {key: value for key, value in {**method.defaults, **changes}.items() if key in own_keywords}
        if missing := [key for key in own_keywords if key not in parameters]:
            raise CirclesError(
                f"methods: {entry.name} needs `{missing[0]}`. Give it under its `settings`, or a default."
            )
        for key in method.defaults.keys() - own_keywords if entry.function else ():
            if method.defaults[key] != Settings.model_fields[key].default:
                raise CirclesError(
                    f"methods: {entry.name}: `{key}` is a setting of circles, so the default in its function would "
                    "not hold. Remove that default, or rename the parameter."
                )
        try:
            parameters = json.loads(json.dumps(parameters, allow_nan=False))  # as a job reads them from its spec
        except (TypeError, ValueError):
            raise CirclesError(f"methods: {entry.name}: a parameter must be a number, text, list or mapping.") from None
        settings = config.changed({key: value for key, value in changes.items() if key not in own_keywords})
        if settings.order is None:
            settings = settings.changed({"order": dataset.order_for.get(model.name if model else "", "best-first")})
        for control in entry.controls:
            if not method.shows_examples:
                raise CirclesError(
                    f"methods: {entry.name} shows no examples, so '+{control}' does not apply. Remove it."
                )
            if control in PLACEBOS and not _may_have_counterfactuals(method):
                raise CirclesError(
                    f"methods: {entry.name} uses no counterfactual captions, so '+{control}' does not apply. Remove it."
                )
            if not CONTROLS[control].items() <= dict(settings).items():
                raise CirclesError(f"methods: the settings of {entry.name} undo its '+{control}'. Remove one of them.")
        return cls(dataset, model, entry, settings, parameters, config.data_dir, catalogue, config.metric)

    def redrawn(self, step: int) -> "Cell":
        """The same cell with the seed raised by `step`, but with the same queries."""
        seed = self.settings.seed
        return replace(self, settings=self.settings.changed({"seed": seed + step}), query_seed=seed) if step else self

    @property
    def model_name(self) -> str:
        return self.model.name if self.model else NO_MODEL

    @cached_property
    def found(self) -> Found:
        return self.catalogue.method(self.method)

    @cached_property
    def metrics(self) -> Artifact[metrics.MetricSettings, Metrics]:
        settings = metrics.MetricSettings(scoring=self.settings.scoring)
        words = [self.model_name, self.method.name]
        settings.own = (
            self.metric and Path(self.metric).name
        )  # Like any helper's code, the file's is checked, not hashed.
        unhashed = RuntimeConfig(function=self.metric or "")
        return self.plan(metrics.STAGE, words, settings, {roles.PREDICTIONS: self.predictions}, unhashed=unhashed)

    @cached_property
    def items(self) -> Artifact[items.ItemSettings, items.Sides]:
        cell_settings, dataset = self.settings, self.dataset
        chosen = cell_settings.seed if self.query_seed is None else self.query_seed
        seed = chosen if cell_settings.limit or dataset.holdout or dataset.folds or dataset.path else None
        settings = items.ItemSettings(
            limit=cell_settings.limit, exif=cell_settings.exif, bad_images=cell_settings.bad_images, seed=seed
        )
        return Artifact.plan(
            items.STAGE,
            [dataset.name],
            settings,
            {roles.SOURCE: self.catalogue.once(dataset, self.data_dir, lambda: sources.plan(dataset, self.data_dir))},
        )

    @cached_property
    def predictions(self) -> Artifact[Any, list[Prediction]]:
        method = self.found.method
        return method.plan(self, self.arguments(method))

    @cached_property
    def selection(self) -> Artifact[MethodSettings, list[Selection]]:
        """The examples that the cell's selector chooses. A cascade's selector is that of its route."""
        if self.method.selections:
            return self._listed(self.method.selections)
        selector = Found(built_in()[self.route.selector]) if self.route else self.found
        return self._called(selector, retrieval.STAGE, selections.STAGE)

    @property
    def selects_with_vlm(self) -> bool:
        """Changes need no VLM: with none, they come from the data set's vocabulary."""
        method = self.found.method
        needs = method.needs_with(self.arguments(method))
        if "captions" in needs or method.asks_vlm:
            return True
        return bool(needs & COUNTERFACTUAL_NEEDS) and self._changes(needs).has(roles.MODEL)

    @property
    def is_oracle(self) -> bool:
        """Whether the queries' true labels have a part in the answers, which makes the score an upper bound."""
        return any(artifact.stage.is_oracle(artifact) for artifact in self.predictions.lineage(links=LINKS))

    @property
    def pool_view(self) -> PoolView:
        settings = self.settings
        view = PoolView(**{key: getattr(settings, key) for key in WHOLE_POOL})
        view.seed = settings.seed if view != PoolView() else None
        return view

    def arguments(self, method: Method) -> dict[str, Any]:
        """The values of a method's keywords."""
        if not method.keywords:
            return {}
        settings = self.settings.model_dump(mode="json", include=set(method.keywords))
        if "counterfactual_shots" in settings:
            settings["counterfactual_shots"] = self.settings.counterfactuals
        values = {**method.defaults, **self.parameters, **settings}
        arguments = {key: values[key] for key in method.keywords}
        ignored = method.ignores(**arguments) if method.ignores else ()
        return {key: value for key, value in arguments.items() if key not in ignored}

    def plan(self, stage: Stage[S, T], words: list[str], settings: S, inputs: Parents, **more: Any) -> Artifact[S, T]:
        return Artifact.plan(stage, [self.dataset.name, *words], settings, {roles.ITEMS: self.items, **inputs}, **more)

    def weights(self, entry: WeightsEntry) -> AnyArtifact:
        return self.catalogue.once(entry, None, lambda: weights.plan(entry, self.catalogue.backend(entry)))

    def answered_by_vlm(self, route: Route | None = None) -> Artifact[Any, list[Prediction]]:
        return replace(self, route=route)._answered()

    def answered_by_classifier(self) -> Artifact[Any, list[Prediction]]:
        return self._called(self.found, baselines.STAGE, verdicts.STAGE)

    def _answered(self) -> Artifact[AnswerSettings, list[Prediction]]:
        cell_settings, settings = self.settings, self._answer_settings(self.settings)
        # Without classes a shortlist has no effect, so the classifier must not make the cell inapplicable.
        by_classifier = isinstance(settings.shortlist, int) and self.dataset.task in (None, "classification")
        inputs: Parents = {
            roles.RETRIEVAL: self.selection,
            roles.ATTRIBUTES: self._attributes() if cell_settings.attributes_as_text else None,
            roles.SHORTLIST: self._after(SHORTLISTER, int(settings.shortlist or 0)) if by_classifier else None,
        }
        return self._asking(predictions.STAGE, [self.method.name], settings, inputs)

    def _answer_settings(self, cell_settings: Settings) -> AnswerSettings:
        assert self.model
        settings = AnswerSettings(
            answers=cell_settings.answers,
            temperature=cell_settings.temperature,
            votes=cell_settings.votes,
            example_images=cell_settings.example_images,
            shuffle_labels=cell_settings.shuffle_labels,
            templates=self._templates(["turns" if cell_settings.turns else "answer", SYSTEM]),
            max_tokens=self.model.max_tokens,
            order=str(cell_settings.order),
            turns=cell_settings.turns,
            shortlist=None if cell_settings.answers == "free" else cell_settings.shortlist,
            wording=cell_settings.wording,
            or_vote=self.or_vote,
        )
        if cell_settings.temperature or cell_settings.shuffle_labels or cell_settings.order == "shuffled":
            settings.seed, settings.repeat = cell_settings.seed, cell_settings.repeat
        return settings

    def _prompt_for_trials(self) -> AnswerSettings:
        """The answer prompt on which a method tries examples. A control is left out, so that it selects the same."""
        plain = {"temperature": 0, "votes": 1, "shortlist": None, "example_images": True, "shuffle_labels": False}
        answers = "free" if self.settings.answers == "free" else "likelihood"
        return replace(self, or_vote=False)._answer_settings(self.settings.changed(plain | {"answers": answers}))

    def _listed(self, path: Path) -> Artifact[MethodSettings, list[Selection]]:
        """As with data, the file's path is not hashed, and its content decides whether the artifact is current."""
        file = listed.file_for(path, self.dataset.name)
        if not self.catalogue.stored_only:
            require_file(file, limits.TABLE_BYTES)
        name = self.method.name
        settings = MethodSettings(method=name, arguments=self.arguments(self.found.method), pool=self.pool_view)
        return self.plan(listed.STAGE, [name], settings, {}, unhashed=RuntimeConfig(place=str(file)))

    def on_its_pool(self, name: str | None = None, **changes: Any) -> "Cell":
        """This method or another, for a job that has already removed and relabelled what the settings say."""
        settings = self.settings.changed(WHOLE_POOL | changes)
        if name is None:
            return replace(self, settings=settings)
        model = self.model if built_in()[name].runs_with(True, True) else None
        return replace(self, model=model, method=MethodEntry(name=name), settings=settings, or_vote=True)

    def answered_by_best_of(self, candidates: Callable[[bool], Sequence[Candidate]]) -> Artifact[Any, list[Prediction]]:
        strategy = self.found.method
        arguments, cell_settings = self.arguments(strategy), self.settings
        answers = "calibrated" if cell_settings.answers == "calibrated" else "likelihood"
        scored = {"answers": answers, "temperature": 0, "votes": 1}
        recipes: Parents = {
            Role(f"{UNNAMED * candidate.is_late}candidate:{number}"): self.on_its_pool(
                candidate.method, **scored, **candidate.changes
            ).predictions
            for number, candidate in enumerate(candidates(bool(self.model)))
        }
        inputs: dict[Role[Any], AnyArtifact | None] = {roles.MODEL: self.weights(self.model) if self.model else None}
        for number, encoder in enumerate([cell_settings.encoder, *cell_settings.image_encoders]):
            inputs[Role(f"encoder:{number}") if number else roles.ENCODER] = self.weights(encoder)
            inputs[Role(f"embeddings:{number}")] = self.embeddings("items", encoder)  # so that the cache has them
        settings = MethodSettings(method=strategy.name, arguments=arguments, pool=self.pool_view)
        words = [self.model_name, strategy.name]
        choice = self.plan(choices.STAGE, words, settings, inputs, recipes=recipes)
        return self.plan(decisions.STAGE, words, settings, inputs | {roles.CHOICE: choice}, recipes=recipes)

    def _after(self, name: str, ranked_labels: int = 0) -> AnyArtifact:
        """The verdicts of a built-in classifier, with at least that many classes in each ranking."""
        if name not in (known := of_kind(Predictor)):
            raise CirclesError(f"methods: {self.method.name}: {unknown('classifier', name, known)}")
        return replace(self, parameters={})._called(Found(known[name]), baselines.STAGE, verdicts.STAGE, ranked_labels)

    def _called(
        self, found: Found, light: Stage[MethodSettings, T], heavy: Stage[MethodSettings, T], ranked_labels: int = 0
    ) -> Artifact[MethodSettings, T]:
        """The `heavy` stage is for a method that needs the images' files or a model."""
        method, cell_settings = found.method, self.settings
        arguments, pool = self.arguments(method), self.pool_view
        needs = method.needs_with(arguments)
        if isinstance(method, Selector):
            arguments = {"shots": 0 if method.zero_shot else cell_settings.shots} | arguments
            pool = PoolView() if method.zero_shot else pool
        inputs: dict[Role[Any], AnyArtifact] = {}
        if needs & {"images", "questions", "open questions"}:
            inputs |= self.image_embeddings()
        if needs & {"questions", "open questions"}:
            inputs[roles.QUESTION_EMBEDDINGS] = self.embeddings(
                "questions" if "questions" in needs else "open questions"
            )
        if "captions" in needs:
            inputs[roles.CAPTIONS] = written = self._captions()
            inputs[roles.CAPTION_EMBEDDINGS] = self.embeddings("captions", captions=written)
        elif needs & COUNTERFACTUAL_NEEDS:
            inputs[roles.CAPTIONS] = written = self._changes(needs)
            inputs[roles.CAPTION_EMBEDDINGS] = self.embeddings("changes", captions=written)
        if method.names:
            inputs[roles.LABEL_EMBEDDINGS] = self.embeddings("labels", of_method=method)
        if method.after:
            inputs[roles.PROBE] = self._after(method.after, arguments[method.ranked_by] if method.ranked_by else 0)
        if "embed" in method.tools:
            inputs[roles.ENCODER] = self.weights(cell_settings.encoder)
        if method.asks_vlm and self.model:
            inputs[roles.MODEL] = self.weights(self.model)
        settings = MethodSettings(
            method=USERS_METHOD if found.code else method.name,
            arguments=arguments,
            pool=pool,
            code=found.code,
            declared=found.declared,
            room=self._room if method.asks_vlm else None,
            ranked_labels=ranked_labels if ranked_labels > STORED_LABELS else None,
        )
        if "answer_scores" in method.tools:
            settings.answer_prompt = self._prompt_for_trials().stored()
            inputs |= {roles.ATTRIBUTES: self._attributes()} if cell_settings.attributes_as_text else {}
        if needs & COUNTERFACTUAL_NEEDS:
            is_replaced = cell_settings.random_counterfactuals and isinstance(method, Selector)
            settings.random_counterfactuals = cell_settings.seed if is_replaced else None
            settings.shuffled_captions = cell_settings.seed if cell_settings.shuffle_captions else None
        # An oracle picks a row for its label, so another row of the same image must not take its place.
        picks_images = isinstance(method, Selector) and not (method.zero_shot or method.oracle)
        settings.one_per_image = cell_settings.one_per_image and picks_images
        words = [self.model_name] if needs & COUNTERFACTUAL_NEEDS or method.asks_vlm else []
        return self.plan(
            heavy if method.tools or "pictures" in needs else light,
            [*words, self.method.name if found.code else method.name],
            settings,
            inputs,
            unhashed=RuntimeConfig(function=str(self.method.function)) if found.code else None,
        )

    def image_embeddings(self) -> dict[Role[Any], AnyArtifact]:
        inputs: dict[Role[Any], AnyArtifact] = {roles.EMBEDDINGS: self.embeddings("items")}
        for number, encoder in enumerate(self.settings.image_encoders):
            inputs[roles.further_embeddings(number)] = self.embeddings("items", encoder=encoder)
        return inputs

    def embeddings(
        self,
        subject: embeddings.Subject,
        encoder: EncoderEntry | None = None,
        captions: AnyArtifact | None = None,
        of_method: Method | None = None,
    ) -> AnyArtifact:
        encoder, settings = encoder or self.settings.encoder, embeddings.EmbeddingSettings(of=subject)
        if of_method:
            settings.phrase, settings.described = of_method.names, of_method.described
        words = [encoder.name, *([self.model_name] if captions else []), subject]
        return self.plan(
            embeddings.STAGE, words, settings, {roles.ENCODER: self.weights(encoder), roles.CAPTIONS: captions}
        )

    def _attributes(self) -> AnyArtifact:
        settings = attributes.AttributeSettings(count=self.settings.attributes)
        if self.settings.attribute_source == "oracle":
            return self.plan(attributes.STAGE, ["oracle"], settings, {})
        settings.templates, settings.room = self._templates(attributes.TEMPLATES), self._room
        return self._asking(attributes.STAGE, [], settings, {})

    def _captions(self) -> AnyArtifact:
        style = self.settings.captions
        templates = self._templates(captions.TEMPLATES[style])
        settings = captions.CaptionSettings(
            style=style, count=self.settings.attributes, templates=templates, room=self._room
        )
        return self._asking(captions.STAGE, [style], settings, {roles.ATTRIBUTES: self._attributes()})

    def _changes(self, needs: set[Need]) -> AnyArtifact:
        style = named_changes.EVERY_VALUE if "changes" in needs else named_changes.ONE_VALUE
        settings = captions.CaptionSettings(style=style, count=self.settings.attributes)
        is_annotated = self.settings.attribute_source == "oracle"
        inputs: Parents = {roles.ATTRIBUTES: self._attributes() if is_annotated else None}
        if not (self.model and named_changes.most_calls(style, settings.count, is_annotated)):
            return self.plan(captions.STAGE, [style], settings, inputs)
        # Picking from a vocabulary takes the short templates, also with a model that gets the full ones.
        short = load("short", "short", self.settings.prompt_wording)
        names = named_changes.TEMPLATES[style]
        settings.templates = {name: short[name] for name in names if name in short} | self._templates(names)
        settings.room = self._room
        return self._asking(captions.STAGE, [style], settings, inputs)

    def _asking(self, stage: Stage[A, T], words: list[str], settings: A, inputs: Parents) -> Artifact[A, T]:
        assert self.model
        inputs = {roles.MODEL: self.weights(self.model), **inputs}
        if self.route:
            settings.cascade_share = self.route.share
            inputs[roles.PROBE] = self._after(str(self.found.method.after))
        return self.plan(stage, [self.model.name, *words], settings, inputs)

    @property
    def _room(self) -> int | None:
        return self.model.max_tokens if self.model and self.model.max_tokens > USUAL_LIMIT else None

    def _templates(self, names: Sequence[str]) -> Templates:
        assert self.model
        templates = load(self.settings.prompts, self.model.prompts, self.settings.prompt_wording)
        return {name: templates[name] for name in names if name in templates}


def _may_have_counterfactuals(method: Method) -> bool:
    declared = () if callable(method.needs) else method.needs
    return "counterfactual_shots" in method.keywords or bool(COUNTERFACTUAL_NEEDS.intersection(declared))


def parameters_of(method: Method) -> list[str]:
    return [keyword for keyword in method.keywords if keyword not in Settings.model_fields]
