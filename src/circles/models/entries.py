"""The entries of `models` and `encoder`."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from circles import plugins
from circles.common.presets import presets, with_preset
from circles.common.settings_model import Count, Name, Strict, Whole, listed, no_booleans
from circles.errors import unknown
from circles.models.providers import Provider, provider_named, with_provider
from circles.models.registry import ENCODERS, MODELS, Backend, Registry
from circles.storage import secrets

Precision = Literal["float32", "bfloat16", "float16"]
USUAL_BILLIONS = 4
Money = Annotated[float, BeforeValidator(no_booleans), Field(ge=0)]
Options = Annotated[dict[str, Any], AfterValidator(secrets.concealed)]


# Arguments of vLLM that change where and how fast it computes. Any other key of `engine` may change a reply.
HARMLESS_ENGINE_KEYS = frozenset(
    """
    block_size compilation_config cpu_offload_gb disable_custom_all_reduce disable_log_stats
    distributed_executor_backend download_dir enable_chunked_prefill enable_prefix_caching enforce_eager
    gpu_memory_utilization hf_token kv_cache_memory_bytes max_num_batched_tokens max_num_seqs mm_processor_cache_gb
    pipeline_parallel_size swap_space tensor_parallel_size use_tqdm_on_load
    """.split()
)


class WeightsEntry(Strict):
    """What models and encoders share. A field is hashed unless `UNHASHED` says that it can't change a result."""

    KIND: ClassVar[str]
    BACKENDS: ClassVar[Registry]
    # These are part of the key of the reply and vector caches even at their defaults.
    HASHED: ClassVar[set[str]] = {"backend", "model", "revision", "dtype", "options"}
    UNHASHED: ClassVar[set[str]] = {"name", "preset", "gpus", "billions", "gated"}
    PASSED_ON: ClassVar[set[str]] = {"options", "processor", "engine"}  # as they are, so they may hold secrets

    name: Name
    preset: str | None = None
    backend: str = "transformers"
    model: str = ""
    revision: str | None = None
    dtype: Precision = "float32"
    options: Options = {}
    gpus: Whole = 1
    billions: Annotated[float, Field(gt=0)] = USUAL_BILLIONS
    gated: bool = False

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
        name, backend = given.get("name"), given.get("backend")
        if isinstance(backend, str) and not given.keys() & {"model", "preset"} and ":" not in backend:
            cls.BACKENDS.find(backend)
            if isinstance(name, str) and name not in presets()[cls.KIND]:
                problem = unknown(f"{cls.KIND[:-1]} preset", name, presets()[cls.KIND])
                raise ValueError(f"{problem} If it is not a preset, add `model:` with its name on that back end.")
        return with_preset(cls.KIND, given, stands_alone="model" in given or ":" in str(given.get("backend")))

    @model_validator(mode="after")
    def _known_backend(self) -> Self:
        self.BACKENDS.find(self.backend)
        return self

    @property
    def runs_on(self) -> Backend:
        return self.BACKENDS.find(self.backend)

    @property
    def has_weights(self) -> bool:
        return bool(self.runs_on.weights)

    @property
    def is_own(self) -> bool:
        """Whether its back end is a user's class."""
        return ":" in self.backend

    @property
    def follows_its_code(self) -> bool:
        """Whether an edit to a user's class makes it another model."""
        return self.is_own and not self.revision

    @property
    def has_known_size(self) -> bool:
        return self.billions != USUAL_BILLIONS

    @property
    def bytes_per_value(self) -> int:
        return 4 if self.dtype == "float32" else 2

    @property
    def weight_bytes(self) -> float:
        return 1e9 * self.billions * self.bytes_per_value

    @property
    def trust(self) -> dict[str, bool]:
        """The option that lets its own code run, which its processor needs as well as its weights."""
        return {"trust_remote_code": True} if self.options.get("trust_remote_code") else {}

    def with_secrets(self) -> Self:
        """A copy with the real keys, for the back end. The entry itself has placeholders, so it is safe to store."""
        return self.model_copy(update={key: secrets.revealed(value) for key, value in self if key in self.PASSED_ON})

    def plugin_identity(self) -> str:
        """The identity of a user's class that is given as `file.py:Class`."""
        file, _, name = self.backend.rpartition(":")
        return plugins.identity(self.backend) if self.follows_its_code else f"{name} in {Path(file).name}"

    def identity(self, plugin: str | None = None) -> dict[str, Any]:
        """`plugin` is the identity of a back end's file, for when that is not at hand."""
        identity = self.hashed_fields()
        identity |= {key: secrets.for_hashing(identity[key]) for key in self.PASSED_ON & identity.keys()}
        return identity | ({"backend": plugin or self.plugin_identity()} if ".py:" in self.backend else {})

    def hashed_fields(self) -> dict[str, Any]:
        # Only its name tells one server or plug-in from another.
        identity = self.hashed(
            self.HASHED | self.runs_on.hashes | (set() if self.has_weights else {"name"}), self.UNHASHED
        )
        if self.has_weights and Path(self.model).is_absolute():  # its revision stands for its files, wherever they lie
            identity |= {"name": self.name, "model": Path(self.model).name}
        engine = {key: value for key, value in getattr(self, "engine", {}).items() if key not in HARMLESS_ENGINE_KEYS}
        return identity | ({"engine": engine} if engine else {})


class EncoderEntry(WeightsEntry):
    KIND = "encoders"
    BACKENDS = ENCODERS
    HASHED = WeightsEntry.HASHED | {"architecture", "pretrained"}
    UNHASHED = WeightsEntry.UNHASHED | {"batch_size", "image_side"}

    architecture: str | None = None
    pretrained: str | None = None
    batch_size: Count | None = None
    image_side: Count | None = None  # of the encoder's input, in pixels


class Price(Strict):
    """The price of a million tokens."""

    input: Money
    output: Money

    def of(self, prompt_tokens: float, completion_tokens: float) -> float:
        return (self.input * prompt_tokens + self.output * completion_tokens) / 1e6


class KvCache(Strict):
    """The kilobytes that one token takes in 16 bits: in the layers with full attention, and with a sliding window."""

    full: Annotated[float, Field(ge=0)]
    sliding: Annotated[float, Field(ge=0)] = 0


class ModelEntry(WeightsEntry):
    KIND = "models"
    BACKENDS = MODELS
    HASHED = WeightsEntry.HASHED | {"processor"}
    UNHASHED = WeightsEntry.UNHASHED | {
        *("prompts", "max_tokens"),  # part of each request
        *("context", "feature_cache_gb", "gpu_memory", "kv_cache_kb", "engine"),
        *("base_url", "api_key_env", "concurrency", "timeout", "retries", "constraints"),
        *("price", "max_cost", "refused", "image_tokens", "pixels_per_token"),
        *("cut_off", "same_model", "sees_images", "max_images"),
    }

    prompts: Literal["full", "short"] = "full"
    processor: Options = {}
    chat_template_kwargs: dict[str, Any] = {}
    max_tokens: Count = 512
    context: Count | None = None
    feature_cache_gb: Annotated[float, Field(ge=0)] = 20
    gpu_memory: Annotated[float, Field(gt=0, le=1)] = 0.8
    kv_cache_kb: KvCache | None = None
    engine: Options = {}
    base_url: Annotated[str | None, AfterValidator(secrets.concealed)] = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    concurrency: Count = 16
    timeout: Annotated[float, Field(gt=0)] = 600
    retries: Whole = 5
    constraints: Literal["auto", "vllm", "json_schema", "none"] = "auto"
    provider: str | None = None
    photos: Literal["png", "jpeg"] = "png"
    photo_side: Annotated[Count, Field(ge=28)] | None = None
    refused: Literal["error", "wrong"] = "error"
    cut_off: Literal["error", "score"] = "error"
    same_model: Annotated[list[str], BeforeValidator(listed)] = []
    sees_images: bool = False
    max_images: Count | None = None
    price: Price | None = None
    max_cost: Money | None = None
    image_tokens: Count | None = None
    pixels_per_token: Count | None = None

    @classmethod
    def expand(cls, given: Any) -> Any:
        return super().expand(with_provider(given))

    @property
    def limits(self) -> Provider:
        return Provider() if self.provider is None else provider_named(self.provider)

    @model_validator(mode="after")
    def _keys_of_servers(self) -> Self:
        if self.provider is not None:
            provider_named(self.provider)
        if self.max_cost is not None and not self.price:
            raise ValueError("`max_cost` needs a `price`, such as {input: 2.5, output: 10} per million tokens.")
        of_servers = {"provider", "photos", "photo_side", "max_cost", "sees_images", "max_images"}
        given = self.model_dump(include=of_servers, exclude_defaults=True)
        if given and not self.runs_on.remote:
            raise ValueError(f"`{next(iter(given))}` works only with a server. Remove it, or set `backend: openai`.")
        return self

    @model_validator(mode="after")
    def _server_address(self) -> Self:
        if self.runs_on.remote and not re.match(r"https?://[^/@?]+(/[^?]*)?$", self.base_url or ""):
            raise ValueError(
                f"the {self.backend} back end needs a `base_url` such as http://localhost:8000/v1, with no key in it "
                "(`api_key_env` names the variable that holds the key)."
            )
        return self
