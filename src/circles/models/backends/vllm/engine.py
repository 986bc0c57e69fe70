"""Starts a vLLM engine, and generates and scores replies with it."""

import dataclasses
import math
import os
import sys
import types
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from circles.errors import CirclesError
from circles.models import hardware, torch_setup, vision_features
from circles.models.backends.vllm.scoring import Finish, Scoring
from circles.models.entries import ModelEntry
from circles.models.registry import Loading
from circles.models.requests import NotFinite, Refusal, Reply, Request, tokenized_choices, too_long, vllm_grammar
from circles.models.vision_features import FeatureFiles, PlaceholderStore
from circles.storage.cache import Cache
from circles.storage.files import mark_as_own

IN_FLIGHT = 64  # enough to keep a GPU busy, few enough that neighbours in the queue still share images
FEATURE_CACHE_TOKENS = 2**18  # about 2 GB for a 12B model: 1,024 images for Gemma 3
BATCH_TOKENS = 2**15  # before vLLM 0.35 this setting sizes the feature cache, and it costs activation memory too


class _Pending(NamedTuple):
    position: int
    finish: Finish


class VllmBackend:
    """Its engine ends with it, or when another engine needs the GPU. In that case it starts again on demand."""

    started: ClassVar["weakref.WeakSet[VllmBackend]"] = weakref.WeakSet()

    def __init__(self, entry: ModelEntry, loading: Loading) -> None:
        self.entry, self.loading = entry, loading
        self._start()

    def _start(self) -> None:
        entry, loading = self.entry, self.loading
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        torch_setup.require_cuda()
        import vllm
        from vllm.platforms import current_platform

        from circles.models.backends.vllm.prompts import Prompts

        if not current_platform.is_cpu():
            hardware.require_gpus(entry.name, max(1, entry.gpus), len(hardware.gpu_ids()))
        # vLLM decides the layout of the features, so each version has its own folder.
        stored = Cache(loading.cache.absolute(), vision_features.KIND, [loading.identity, vllm.__version__])
        features = FeatureFiles(stored.folder, entry.feature_cache_gb * 1e9)
        settings = _settings(entry, loading, features) | entry.engine | entry.options
        if entry.gpu_memory + sum(other.entry.gpu_memory for other in self.started) > 1:
            for other in list(self.started):
                other.shut_down()
        try:
            with hardware.memory_explained(entry.name), _own_main_script():
                self.llm = vllm.LLM(str(loading.place), **settings)
        except (RuntimeError, ValueError, TypeError, TimeoutError) as error:
            raise CirclesError(
                f"vLLM could not start {entry.name}: {str(error)[:300]}\nIf its lines above speak of memory, lower the "
                "model's `context`, or raise its `gpus` or `gpu_memory`."
            ) from None
        self._stop_engine = weakref.finalize(self, self.llm.llm_engine.engine_core.shutdown)
        self.started.add(self)
        self.tokenizer = self.llm.get_tokenizer()
        placeholders = PlaceholderStore(stored, keeps=bool(entry.feature_cache_gb))
        self.prompts = Prompts(entry, str(loading.place), self.llm.renderer, features, placeholders)

    def shut_down(self) -> None:
        self.started.remove(self)
        self._stop_engine()
        del self.llm, self.prompts

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply | Refusal]]:
        from circles.models.backends.vllm.prompts import REFUSALS

        if self not in self.started:
            self._start()
        running: dict[str, _Pending] = {}
        try:
            for position, (request, prompt) in enumerate(zip(requests, self.prompts.of(requests), strict=True)):
                enqueue = partial(self._enqueue, running, position)
                try:
                    if request.scored and request.choices:
                        label_tokens = self.prompts.template.tokenize_labels(request.choices)
                        if refusal := Scoring(request, prompt(), label_tokens, enqueue).start(self.context):
                            yield position, refusal
                    else:
                        enqueue(prompt(), self._sampling(request), partial(self._reply, request))
                except REFUSALS as error:
                    yield position, Refusal(f"{error} Lower `shots`, or raise the model's `context`.")
                while len(running) >= IN_FLIGHT:
                    yield from self._step(running)
            while running:
                yield from self._step(running)
        finally:
            running.clear()  # its functions refer back to it, which would keep the engine alive

    @property
    def context(self) -> int:
        return int(self.llm.llm_engine.model_config.max_model_len)

    def _enqueue(
        self,
        running: dict[str, _Pending],
        position: int,
        prompt: dict[str, Any],
        sampling: dict[str, Any],
        finish: Finish,
    ) -> None:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        request_id, parameters = uuid.uuid4().hex, SamplingParams(**sampling, output_kind=RequestOutputKind.FINAL_ONLY)
        self.llm.llm_engine.add_request(request_id, prompt, parameters)
        running[request_id] = _Pending(position, finish)

    def _sampling(self, request: Request) -> dict[str, Any]:
        from vllm.sampling_params import StructuredOutputsParams

        allowed = [tokens for tokens, _ in tokenized_choices(self.tokenizer, request.choices)]
        return {
            "temperature": request.temperature,
            "max_tokens": request.max_tokens,
            "seed": request.seed,
            "logprobs": 0,  # 0 asks for the chosen tokens' log-probabilities only
            "structured_outputs": StructuredOutputsParams(grammar=vllm_grammar(allowed)) if allowed else None,
        }

    def _step(self, running: dict[str, _Pending]) -> Iterator[tuple[int, Reply | Refusal]]:
        for result in self.llm.llm_engine.step():
            if result.finished and result.request_id in running:  # an interrupted call may leave old requests
                position, finish = running.pop(result.request_id)
                if (reason := result.outputs[0].finish_reason) not in ("stop", "length"):
                    yield position, Refusal(f"vLLM ended it with '{reason}'. Run again.", lasting=False)
                elif outcome := finish(result):
                    yield position, outcome

    def _reply(self, request: Request, result: Any) -> Reply | Refusal:
        output, prompt_tokens = result.outputs[0], len(result.prompt_token_ids)
        cut_off = output.finish_reason == "length"
        if not math.isfinite(output.cumulative_logprob):
            raise NotFinite
        if cut_off and (refusal := too_long(request, prompt_tokens, self.context)):
            return refusal
        for tokens, choice in tokenized_choices(self.tokenizer, request.choices):
            if tokens == list(output.token_ids[:-1]):  # the decoded text would lack special or unknown tokens
                return Reply(choice, prompt_tokens, len(output.token_ids))
        scores = (output.cumulative_logprob,) if request.scored else ()
        reply = Reply(output.text, prompt_tokens, len(output.token_ids), cut_off, scores)
        return self.prompts.template.with_opening_tag(request, reply) if cut_off else reply


def _settings(entry: ModelEntry, loading: Loading, features: FeatureFiles) -> dict[str, Any]:
    from vllm import EngineArgs
    from vllm.config import ECTransferConfig
    from vllm.config.multimodal import BaseDummyOptions

    from circles.models.backends.vllm import connector

    # With a connector, vLLM reserves memory for a video's features unless it is told that none will come.
    no_video = {"count": 0, "allow_embeds": False} if _has_field(BaseDummyOptions, "allow_embeds") else 0
    settings = {
        "dtype": entry.dtype,
        "tensor_parallel_size": max(1, entry.gpus),
        "gpu_memory_utilization": entry.gpu_memory,
        "max_model_len": entry.context,
        "limit_mm_per_prompt": {"image": max(2, loading.max_images), "video": no_video},  # a test prompt has two
        "mm_processor_kwargs": entry.processor,
        "mm_processor_cache_gb": 0,  # that cache is not for threads, and can't know of images that are sent around it
        "generation_config": "vllm",  # no penalties or top-k from the checkpoint
        "seed": 0,
    }
    if _has_field(EngineArgs, "encoder_cache_size"):
        settings["encoder_cache_size"] = FEATURE_CACHE_TOKENS
    else:
        settings["max_num_batched_tokens"] = BATCH_TOKENS
    if features.budget_bytes:
        mark_as_own(loading.cache)
        settings["ec_transfer_config"] = ECTransferConfig(
            ec_connector=connector.StoredFeatures.__name__,
            ec_connector_module_path=connector.__name__,
            ec_role="ec_both",
            ec_connector_extra_config={"folder": str(features.folder), "budget_bytes": features.budget_bytes},
        )
    return settings


def _has_field(dataclass: Any, name: str) -> bool:
    return any(field.name == name for field in dataclasses.fields(dataclass))


@contextmanager
def _own_main_script() -> Iterator[None]:
    """A spawned process first runs the main script. A user's script may have no guard against that, so it gets ours."""
    program, stand_in = sys.modules["__main__"], types.ModuleType("__main__")
    stand_in.__file__ = str(Path(__file__).with_name("spawned_main.py"))
    sys.modules["__main__"] = stand_in
    try:
        yield
    finally:
        sys.modules["__main__"] = program
