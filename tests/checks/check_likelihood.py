"""Label scores of the real SmolVLM on grocery photos: against plain forward passes, against vLLM, and their cost.

docs/results.md has the command and the figures. Some tests need an environment with vLLM, and skip without.
"""

import random
import time
from dataclasses import replace

import numpy as np
import pytest

from circles import Picture, Request
from circles.images.decoding import content_digest
from circles.models import hub
from circles.models.cache import Model
from circles.models.entries import ModelEntry

ENGINE = {"max_num_batched_tokens": 1024, "max_num_seqs": 32, "block_size": 32}


@pytest.fixture(scope="module")
def requests(assets):
    """16 queries, each with one example of every class in an order of its own, half of them as chat turns."""
    folders = sorted(folder for folder in (assets / "data/grocery").iterdir() if folder.is_dir())
    photos = {
        folder.name: [Picture(content_digest(file.read_bytes()), file) for file in sorted(folder.rglob("*.jpg"))[:3]]
        for folder in folders
    }
    built = []
    for number, query in enumerate(photo for of_class in photos.values() for photo in of_class[1:]):
        order = random.Random(number).sample(list(photos), len(photos))
        parts = [part for label in order for part in (photos[label][0], "What is this called? ", label)]
        turns = tuple(range(2, len(parts), 3)) if number % 2 else ()
        built.append(Request((*parts, query, "What is this called?"), 16, tuple(photos), scored=True, turns=turns))
    return built


def smolvlm(cache, **keys):
    entry = ModelEntry.model_validate({"name": "smolvlm-256m", **keys})
    return Model(entry, hub.resolve(entry), cache, max_images=9)


def cost(model, requests):
    """Processor seconds with every image already encoded, which is the worst case for the ratio."""
    seconds = {False: 0.0, True: 0.0}
    for number, request in enumerate(requests):
        for scored in seconds:
            uncached = replace(request, parts=(f"{scored} {number}. ", *request.parts), scored=scored, turns=())
            started = time.process_time()
            model.generate([uncached], "")
            seconds[scored] += (time.process_time() - started) / len(requests)
    print(f"\n{seconds[True]:.2f} s scored, {seconds[False]:.2f} s constrained: {seconds[True] / seconds[False]:.2f}")
    return seconds[True] / seconds[False]


@pytest.fixture(scope="module")
def cache(pytestconfig):
    return pytestconfig.cache.mkdir("likelihood")


def test_against_plain_forward_passes(requests, tmp_path):
    model, request = smolvlm(tmp_path), requests[1]
    request = replace(request, parts=request.parts[-5:], turns=(2,))
    (reply,) = model.generate([request], "")
    backend, expected = model.backend.plain, []
    prompt, images = backend.template.text(request), [picture.load() for picture in request.pictures]
    length = backend.inputs(prompt, images)["input_ids"].shape[1]
    for label in request.choices:
        inputs = backend.inputs(f"{prompt} {label}<end_of_utterance>", images)
        chances = backend.model(**inputs).logits[0, length - 1 : -1].log_softmax(-1)
        expected.append(chances.gather(1, inputs["input_ids"][0, length:, None]).sum().item())
    print(f"\nLargest difference: {np.abs(np.subtract(reply.scores, expected)).max():.1e}")
    assert reply.scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_cost(backend, requests, tmp_path):
    pytest.importorskip(backend)
    model = smolvlm(tmp_path, backend=backend, engine=ENGINE)
    model.generate([replace(request, scored=False) for request in requests[:6]], "")
    assert cost(model, requests[:6]) <= 1.5


def test_against_vllm(requests, cache, tmp_path):
    pytest.importorskip("vllm")
    expected, model = smolvlm(cache).generate(requests, ""), smolvlm(tmp_path, backend="vllm", engine=ENGINE)
    pairs = list(zip(model.generate(requests, ""), expected, strict=True))
    equal = sum(ours.text == theirs.text for ours, theirs in pairs)
    gap = max(np.abs(np.subtract(ours.scores, theirs.scores)).max() for ours, theirs in pairs)
    print(
        f"\nEqual answers: {equal} of 16, of {len({reply.text for reply in expected})} labels; scores within {gap:.1e}"
    )
    free = [replace(requests[0], choices=())]
    (ours,), (theirs,) = model.generate(free, ""), smolvlm(cache).generate(free, "")
    assert equal >= 15 and all(ours.prompt_tokens == theirs.prompt_tokens for ours, theirs in pairs)
    assert ours.text == theirs.text and ours.scores == pytest.approx(theirs.scores, abs=1e-2)
