"""Counts the images that vLLM encodes for a RICES cell and then for a second, with and without stored features.

The count depends on vLLM's scheduler and on each prompt's tokens, not on the weights. So that a CPU can run it at 32
examples, the model is SmolVLM with its own processor but one narrow, random layer in each tower.
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from circles.api.session import cell_of
from circles.config.load import load
from circles.datasets.loading import prepare
from circles.models import hub
from circles.models.backends.vllm.engine import VllmBackend
from circles.models.cache import by_shared_images
from circles.models.entries import ModelEntry
from circles.models.registry import Loading
from circles.pipeline.in_memory import FittedPipeline
from circles.pipeline.job import Runners
from circles.pipeline.stages import predictions

SMOL = ModelEntry.model_validate("smolvlm-256m")
NARROW = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
ENCODED = []


def requests_of(root, cache, settings):
    model, data = {"name": SMOL.name, "max_tokens": 1}, {"name": "cub", "root": root}
    planned = cell_of(load([], settings | {"answers": "free"}, dataset=data, model=model, method="rices"))
    memory = FittedPipeline(prepare(planned.dataset, root, cache), Runners(cache))
    requests = [
        request for _, (request,) in predictions.prompts(memory.job(planned.predictions, memory.dataset.queries))
    ]
    return [requests[index] for index in by_shared_images([request.pictures for request in requests])]


def save_narrow_model(folder):
    import transformers

    source = hub.locate(SMOL, hub.resolve(SMOL))
    config = transformers.AutoConfig.from_pretrained(source)
    config.vision_config.update(NARROW)
    config.text_config.update(NARROW | {"num_key_value_heads": 1})
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(source).save_pretrained(folder)


def count_images(model):
    model.model.vision_model.register_forward_hook(lambda _, __, output: ENCODED.append(len(output)))


def encodings(folder, requests, gigabytes):
    """Count the encoded images. Also return the replies' log-probabilities, which would show wrong features."""
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that the hook can count in this process
    entry = SMOL.model_copy(update={"engine": {"distributed_executor_backend": "uni"}, "feature_cache_gb": gigabytes})
    backend = VllmBackend(entry, Loading(folder, folder / "cache", "narrow", len(requests[0].pictures)))
    backend.llm.apply_model(count_images)
    replies = dict(backend.generate([replace(request, scored=True) for request in requests]))
    return sum(ENCODED), np.array([replies[index].scores for index in range(len(requests))])


def in_a_new_job(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(encodings, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="the folder that holds CUB_200_2011")
    parser.add_argument("--shots", type=int, default=32)
    parser.add_argument("--cache-dir", type=Path, default=Path("cache"), help="for the images' vectors")
    arguments = parser.parse_args()
    settings = {"shots": arguments.shots}
    first, second = (
        requests_of(arguments.root.resolve(), arguments.cache_dir, settings | {"removed": share}) for share in (0, 0.25)
    )
    old, new = ({picture for request in cell for picture in request.pictures} for cell in (first, second))
    print(
        f"{len(first)} prompts a cell. Distinct images: {len(old)}, then {len(new)}, of which {len(new - old)} are new."
    )
    with tempfile.TemporaryDirectory() as name:
        save_narrow_model(folder := Path(name))
        print(f"First cell: {in_a_new_job(folder, first, 20)[0]:,} encodings", flush=True)
        (without, expected), (count, scores) = (in_a_new_job(folder, second, gigabytes) for gigabytes in (0, 20))
    print(f"Second cell: {without:,} encodings without stored features, and {count:,} with them")
    print(f"Largest difference of a reply's log-probability: {np.abs(scores - expected).max():.1e}")


if __name__ == "__main__":
    main()
