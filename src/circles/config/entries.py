"""The entries of `datasets`, `models`, `encoder` and `methods`."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from circles import limits, plugins
from circles.datasets.items import Task
from circles.errors import unknown


@cache
def presets() -> dict[str, dict[str, Any]]:
    return dict(yaml.safe_load(Path(__file__).with_name("presets.yaml").read_text()))


def _no_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number, not yes or no.")
    return value


def _plain_name(name: str) -> str:
    if not name.strip() or len(name) > 200 or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise ValueError("a name is one line of 1 to 200 characters.")
    return name


Count = Annotated[int, BeforeValidator(_no_booleans), Field(ge=1)]
Whole = Annotated[int, BeforeValidator(_no_booleans), Field(ge=0)]
Fraction = Annotated[float, BeforeValidator(_no_booleans), Field(ge=0, lt=1)]
Name = Annotated[str, AfterValidator(_plain_name)]
Precision = Literal["float32", "bfloat16", "float16"]


def listed(value: Any) -> Any:
    """Lets one value stand for a list of one."""
    return [value] if isinstance(value, str | dict | int | float) else value


class Strict(BaseModel):
    """Refuses unknown keys, naming the nearest known one."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        given = cls.expand(given)
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return given

    @classmethod
    def expand(cls, given: Any) -> Any:
        """Turn a short form into a mapping."""
        return given


def _with_preset(kind: str, given: dict[str, Any], stands_alone: bool) -> dict[str, Any]:
    known = presets()[kind]
    preset = given.get("preset") or given.get("name")
    if isinstance(preset, str) and preset in known:
        return {"name": preset, **known[preset], **given, "preset": preset}
    if given.get("preset") or (not stands_alone and isinstance(preset, str)):
        raise ValueError(unknown(f"{kind[:-1].replace('dataset', 'data set')} preset", preset, known))
    return given


class Columns(Strict):
    """The names that a table gives its columns, where they are not the usual ones."""

    image: str | None = None
    label: str | None = None
    question: str | None = None
    answers: str | None = None
    choices: str | None = None
    split: str | None = None
    id: str | None = None


class DatasetEntry(Strict):
    name: Name
    preset: str | None = None
    root: Path | None = None
    path: Path | None = None
    mirror: Annotated[str, Field(pattern=r"^https?://")] | None = None
    partial: bool = False
    holdout: Fraction | None = None
    question: Annotated[str, Field(min_length=1, max_length=limits.TEXT_CHARACTERS)] | None = None
    columns: Columns = Columns()
    vocabulary: dict[str, Annotated[list[str], Field(min_length=2)]] | None = None
    task: Task | None = None
    # Declared by presets, so that experiments can be planned without the data.
    annotated: bool = False
    queries: Count | None = None

    @classmethod
    def expand(cls, given: Any) -> Any:
        if isinstance(given, str | Path):
            given = {"path": given} if isinstance(given, Path) else {"name": given}
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("path"), str | Path):
            path = Path(given["path"]).absolute()
            return {"name": path.stem if path.is_file() else path.name, **given}
        return _with_preset("datasets", given, stands_alone=False)

    @model_validator(mode="after")
    def _one_location(self) -> Self:
        if self.path and (self.root or self.preset):
            raise ValueError("give `path` for your own data, or a preset with its `root`, but not both.")
        if self.preset and (self.columns != Columns() or self.task != presets()["datasets"][self.preset]["task"]):
            raise ValueError("`columns` and `task` are for your own data, which you give by `path`.")
        return self


class WeightsEntry(Strict):
    """What models and encoders share. `HASHED` lists the fields that can change a result."""

    KIND: ClassVar[str]
    BACKENDS: ClassVar[tuple[str, ...]]
    HASHED: ClassVar[set[str]] = {"backend", "model", "revision", "dtype", "options"}

    name: Name
    preset: str | None = None
    backend: str = "transformers"
    model: str = ""
    revision: str | None = None
    dtype: Precision = "float32"
    options: dict[str, Any] = {}
    gpus: Whole = 1
    billions: Annotated[float, Field(gt=0)] = 4

    @classmethod
    def expand(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"model": given} if "/" in given else {"name": given}
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("name"), str) and "/" in given["name"]:
            given = {"model": given["name"], **given}
        if isinstance(given.get("model"), str) and "name" not in given and "preset" not in given:
            twins = [name for name, preset in presets()[cls.KIND].items() if preset["model"] == given["model"]]
            given = {"name": given["model"].rstrip("/").rpartition("/")[2], **given}
            given |= {"preset": twins[0], "backend": given.get("backend", "transformers")} if twins else {}
        return _with_preset(cls.KIND, given, stands_alone="model" in given or ":" in str(given.get("backend")))

    @model_validator(mode="after")
    def _known_backend(self) -> Self:
        if self.backend not in self.BACKENDS and not re.fullmatch(r".+:\w+", self.backend):
            raise ValueError(unknown("back end", self.backend, self.BACKENDS))
        return self

    @property
    def has_weights(self) -> bool:
        return self.backend in ("transformers", "vllm", "open_clip")

    def identity(self) -> dict[str, Any]:
        # Only its name tells one server or plug-in from another.
        identity = self.model_dump(mode="json", include=self.HASHED | (set() if self.has_weights else {"name"}))
        if self.has_weights and Path(self.model).is_absolute():  # its revision stands for its files, wherever they lie
            identity |= {"name": self.name, "model": Path(self.model).name}
        if ".py:" in self.backend:
            identity["backend"] = plugins.identity(self.backend)
        return identity


class EncoderEntry(WeightsEntry):
    KIND = "encoders"
    BACKENDS = ("transformers", "open_clip")
    HASHED = WeightsEntry.HASHED | {"architecture", "pretrained"}

    architecture: str | None = None
    pretrained: str | None = None
    batch_size: Count = 16


class ModelEntry(WeightsEntry):
    KIND = "models"
    BACKENDS = ("transformers", "vllm", "openai")
    HASHED = WeightsEntry.HASHED | {"processor"}

    prompts: Literal["full", "short"] = "full"
    processor: dict[str, Any] = {}
    max_tokens: Count = 512
    context: Count | None = None
    feature_cache_gb: Annotated[float, Field(ge=0)] = 20
    gpu_memory: Annotated[float, Field(gt=0, le=1)] = 0.8
    engine: dict[str, Any] = {}
    base_url: str | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    concurrency: Count = 16
    timeout: Annotated[float, Field(gt=0)] = 600
    retries: Whole = 5
    constraints: Literal["auto", "vllm", "json_schema", "none"] = "auto"

    @model_validator(mode="after")
    def _server_address(self) -> Self:
        if self.backend == "openai" and not re.match(r"https?://[^/@?]+(/[^?]*)?$", self.base_url or ""):
            raise ValueError(
                "the openai back end needs a `base_url` such as http://localhost:8000/v1, with no key in it "
                "(`api_key_env` names the variable that holds the key)."
            )
        return self

    def identity(self) -> dict[str, Any]:
        return super().identity() | ({"constraints": self.constraints} if self.backend == "openai" else {})
