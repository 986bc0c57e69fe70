"""Any server with OpenAI's chat completions API."""

from typing import Any

from circles.models.entries import ModelEntry
from circles.models.registry import Backend, Loading


def _load(entry: ModelEntry, loading: Loading) -> Any:
    from circles.models.backends.openai.backend import ServerBackend

    return ServerBackend(entry, loading)


def _offers(entry: ModelEntry, loading: Loading, ability: str) -> bool:
    from circles.models.backends.openai.capabilities import Capabilities

    if ability != "scores":
        return False
    # An earlier probe's result counts at any address, so that a fully cached run sends nothing.
    scorer = (
        Capabilities.read(loading.cache, loading.identity).scores or _load(entry.with_secrets(), loading).probe.scores()
    )
    return scorer != "none"


MODEL = Backend(
    _load,
    remote=True,
    gives=frozenset({"text", "turns"}),
    offers=_offers,
    examine=lambda backend, cache: backend.examine(cache),
    served_model=lambda backend: backend.served_model(),
    most_gpus=0,
    hashes=frozenset({"constraints"}),
)
