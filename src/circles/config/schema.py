"""A whole config: the settings, what to compare, and the experiments."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from circles import limits
from circles.common.settings_model import Count, Fraction, Name, Strict, Whole, listed
from circles.config.settings import MethodEntry, Settings
from circles.datasets.entry import DatasetEntry
from circles.errors import CirclesError
from circles.models.entries import ModelEntry
from circles.selectors.paper import PAPER_METHODS

Listed = BeforeValidator(listed)
# A name from the top-level list, or a whole entry.
References = Annotated[list[Any], Listed, Field(min_length=1)] | None

Seeds = Annotated[Count, Field(le=limits.SEEDS)]
# A method's name, or the labels that pick rows: `method`, `model` and any setting that varies.
Against = Name | Annotated[dict[str, bool | int | float | str | None], Field(min_length=1)]


class ExperimentEntry(Strict):
    datasets: References = None
    models: References = None
    methods: References = None
    vary: dict[str, Annotated[list[Any], Listed, Field(min_length=1)]] | None = None
    layout: str = "grid"
    seeds: Seeds | None = None
    against: Against | None = None
    ids: Annotated[list[str], Listed, Field(min_length=1, max_length=limits.SHOWN_QUERIES)] | None = None
    removed: Annotated[list[Fraction], Listed, Field(min_length=1)] = [0, 0.25, 0.5, 0.75]
    strengths: Annotated[list[Annotated[float, Field(ge=0, le=1)]], Listed, Field(min_length=1)] = [0.5, 0.75, 0.9, 1]
    votes: Count = 3
    repeats: Annotated[int, Field(ge=2)] = 5
    ir: Annotated[list[Whole], Listed, Field(min_length=1)] | None = None
    cir: Annotated[list[Count], Listed, Field(min_length=1)] | None = None
    heatmap_cir: Annotated[list[Count], Listed, Field(min_length=1)] | None = None
    attributes: Annotated[list[Count], Listed, Field(min_length=1)] = [1, 2, 4]


class ReportEntry(Strict):
    include: Annotated[list[str], Listed, Field(min_length=1)] = ["table1"]
    queries: Whole = 50


def _width(given: Any) -> Any:
    is_inches = re.fullmatch(r"\d+(\.\d*)?", str(given)) and 1 <= float(given) <= 50
    if not is_inches and given not in (None, "column", "page"):
        raise ValueError(f"give `column`, `page` or 1 to 50 inches, not {str(given)[:60]!r}.")
    return given


class Config(Settings):
    version: Literal[1] = 1
    datasets: Annotated[list[DatasetEntry], Listed, Field(min_length=1)]
    models: Annotated[list[ModelEntry], Listed] = []
    methods: Annotated[list[MethodEntry], Listed, Field(min_length=1, validate_default=True)] = list(PAPER_METHODS)  # type: ignore[arg-type]
    metric: Annotated[str, Field(pattern=r".+:\w+$")] | None = None
    shards: Count | None = None
    job_hours: Annotated[float, Field(ge=0.5)] = 24
    preflight: bool = True
    seeds: Seeds | None = None
    against: Against | None = None
    experiments: dict[str, ExperimentEntry] = {}
    report: ReportEntry = ReportEntry()
    style: Path | None = None
    display_names: dict[str, Name] = {}
    figure_width: Annotated[Literal["column", "page"] | float | None, BeforeValidator(_width)] = None
    cache_dir: Path = Path("cache")
    data_dir: Path = Path("data")
    stored_only: bool = False

    @model_validator(mode="after")
    def _unique_names(self) -> Self:
        for key in ("datasets", "models", "methods"):
            require_unique(key, getattr(self, key))
        return self


def require_unique(key: str, entries: list[Any]) -> None:
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise CirclesError(f"{key}: {count} entries are called '{name}'. Give each its own `name`.")
