"""Models and encoders through Hugging Face's transformers."""

from typing import Any

from circles.errors import CirclesError
from circles.models.entries import EncoderEntry, ModelEntry
from circles.models.registry import EVERYTHING, Backend, Loading

WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def _load_model(entry: ModelEntry, loading: Loading) -> Any:
    from circles.models.backends.transformers import fast
    from circles.models.backends.transformers.plain import TransformersBackend

    try:
        plain = TransformersBackend(entry, str(loading.place))
    except (ValueError, OSError, ImportError) as error:
        reason = str(error).strip().splitlines()[0][:300]
        raise CirclesError(f"transformers can't load {entry.model} as a chat VLM: {reason}") from None
    return fast.fastest(plain, entry.name, loading.cache, loading.identity, entry.feature_cache_gb * 1e9)


def _load_encoder(entry: EncoderEntry, loading: Loading) -> Any:
    from circles.models.backends.transformers.encoder import TransformersEncoder

    assert loading.place
    return TransformersEncoder(entry, loading.place)


MODEL = Backend(_load_model, WEIGHTS, most_gpus=1, gives=EVERYTHING)
ENCODER = Backend(_load_encoder, WEIGHTS, most_gpus=1)
