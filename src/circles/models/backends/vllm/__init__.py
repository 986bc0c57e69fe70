"""vLLM in this process."""

from typing import Any

from circles.models.backends.transformers import WEIGHTS
from circles.models.entries import ModelEntry
from circles.models.registry import EVERYTHING, Backend, Loading


def _load(entry: ModelEntry, loading: Loading) -> Any:
    from circles.models.backends.vllm.engine import VllmBackend

    return VllmBackend(entry, loading)


MODEL = Backend(
    _load,
    WEIGHTS,
    environment="vllm",
    requires="vllm",
    needs_gpu=True,
    cuda_driver=580,  # for CUDA 13
    working_memory_mb=16_000,
    gives=EVERYTHING,
)
