"""The fast path against plain transformers, on tiny random models of the real classes."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest
import tiny_models
import torch
import transformers as hf
from PIL import Image
from test_backends import picture
from test_likelihood import tiny

from circles import Picture, Refusal, Request
from circles.models.backends.transformers import fast, images
from circles.models.backends.transformers.language_model import Decoder
from circles.models.backends.transformers.plain import TransformersBackend
from circles.models.reply_store import as_read
from circles.models.vision_features import FeatureFiles

KINDS = {
    "gemma": (tiny_models.gemma, {}),
    "gemma-crops": (tiny_models.gemma, {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 16}),
    "qwen": (tiny_models.qwen, {}),
    "qwen3": (tiny_models.qwen3, {}),
    "qwen3.5": (tiny_models.qwen3_5, {}),
    "gemma4-small": (tiny_models.gemma4, {}),
    "gemma4-large": (
        lambda: tiny_models.gemma4(
            {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0, "use_bidirectional_attention": "vision"}
        ),
        {},
    ),
    "llava": (tiny_models.llava, {}),
    "smolvlm": (tiny_models.smolvlm, {"do_image_splitting": False}),
    "smolvlm-tiles": (tiny_models.smolvlm, {"size": {"longest_edge": 64}}),
}
RNG = np.random.default_rng(0)
A, B, C = (
    picture(Image.fromarray(RNG.integers(256, size=(*size, 3), dtype=np.uint8)))
    for size in [(56, 56), (60, 140), (120, 56)]
)
PROMPTS = [
    ("Some options", A, "x", B, "y"),
    ("Some options", A, "x", C, "<image>"),
    ("Some options", A, "x", C, "<image>"),
    ("no image",),
    (B, A, B),
]
REQUESTS = [
    *(Request(parts, 3 + index) for index, parts in enumerate(PROMPTS)),
    Request(PROMPTS[0], 9, ("abc", "abd", "b")),
    Request(PROMPTS[0], 9, ("only",)),
    Request(PROMPTS[0], 6, (), 1.0, 3),
    Request(PROMPTS[1], 6, turns=(2,)),
    Request(("Be brief.\n\n", *PROMPTS[0]), 6, has_system=True),
]


def logits_and_replies(backend, monkeypatch):
    logits_by_request, step = {}, Decoder.step

    def noted(self, logits):
        index = next(index for index, request in enumerate(REQUESTS) if request is self.request)
        logits_by_request.setdefault(index, []).append(logits.float().cpu())
        return step(self, logits)

    with monkeypatch.context() as patch:
        patch.setattr(Decoder, "step", noted)
        replies = dict(backend.generate(REQUESTS))
    return torch.stack([logits for index in sorted(logits_by_request) for logits in logits_by_request[index]]), replies


def counted(monkeypatch, owner, name, count):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(count(*given)) or original(*given, **named))
    return calls


@pytest.mark.parametrize("kind", KINDS)
def test_both_paths_give_the_same_logits_and_each_image_is_encoded_once(kind, monkeypatch):
    model = tiny(KINDS[kind][0], processor=KINDS[kind][1])
    backend = model._load()
    expected, replies = logits_and_replies(backend.plain, monkeypatch)
    assert len({reply.text for reply in replies.values()}) > 3
    backends = [backend, None]  # the second stands for a further cell
    encoded, passes = [], []

    def note_pass(_, __, output):
        passes.append(output[0].shape[:2])

    for rows, backend in zip((32, 2), backends, strict=True):
        monkeypatch.setattr(fast, "MAX_BATCH", rows)
        monkeypatch.setattr(fast, "MAX_CPU_BATCH", rows)
        backend = backend or model._load()
        backend.model.get_decoder().register_forward_hook(note_pass)
        encoded.append(counted(monkeypatch, backend.model.base_model, "get_image_features", lambda *_: 1))
        logits, fast_replies = logits_and_replies(backend, monkeypatch)
        torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)
        assert fast_replies == replies
    assert list(map(len, encoded)) == [3, 0]
    if kind != "qwen3.5":  # its linear attention has no KV cache
        assert max(rows for rows, _ in passes) > 4
    if kind not in ("qwen3.5", "qwen3", "gemma4-small"):  # these pass further inputs per token to their layers
        lengths = [replies[index].prompt_tokens for index in range(3)]
        assert passes[0] == (1, lengths[0]) and passes[1][1] < lengths[1] - len("Some options") and passes[2] == (1, 1)


@pytest.mark.parametrize("kind", ["gemma-crops", "qwen3", "gemma4-small", "smolvlm-tiles"])
def test_a_batch_of_images_gives_the_features_of_each_alone(kind):
    encoder = tiny(KINDS[kind][0], processor=KINDS[kind][1])._load().images
    processed = [encoder.process(shown) for shown in (B, picture(B.load().rotate(180)))]
    for together, image in zip(encoder.encode(processed), processed, strict=True):
        torch.testing.assert_close(together, encoder.encode([image])[0], atol=1e-4, rtol=1e-4)


def test_an_image_with_stored_features_is_not_even_decoded(monkeypatch):
    model = tiny(tiny_models.qwen)
    replies, later = dict(model._load().generate(REQUESTS)), model._load()
    monkeypatch.delattr(Picture, "load")
    assert dict(later.generate(REQUESTS)) == replies


def test_features_that_were_stored_without_placeholders_are_used(monkeypatch):
    model = tiny(tiny_models.smolvlm, processor={"do_image_splitting": False})
    earlier = model._load()
    earlier.images.store.placeholders.put = lambda *_: None
    replies = dict(earlier.generate(REQUESTS))
    encoded = counted(monkeypatch, images.EncodedImages, "encode", lambda *_: 1)
    assert dict(model._load().generate(REQUESTS)) == replies and not encoded


def test_an_overlong_prompt_is_refused_before_its_images_are_encoded_and_a_full_store_takes_nothing(monkeypatch):
    model = tiny(tiny_models.qwen, context=60, feature_cache_gb=0)
    encoded = counted(monkeypatch, images.EncodedImages, "encode", lambda *_: 1)
    backend, requests = model._load(), [Request((C, "x" * 100), 6), Request((A, "?"), 6)]
    (_, refusal), reply = backend.generate(requests)
    assert isinstance(refusal, Refusal) and re.search(r"123 tokens.*limit is 60.*`context`", refusal.reason)
    assert reply == list(backend.plain.generate(requests))[1]
    assert len(encoded) == 1 and not Path("cache").exists()


def test_an_untested_model_whose_logits_would_differ_takes_the_plain_path_and_says_so(monkeypatch, caplog):
    encode = images.EncodedImages.encode
    monkeypatch.setattr(images.EncodedImages, "encode", lambda *given: [-rows for rows in encode(*given)])
    model = tiny(tiny_models.llava)
    with caplog.at_level(logging.INFO, "circles"):
        assert model.generate([Request((A, "?"), 9, ("yes", "no"))], "")[0].text in ("yes", "no")
    assert isinstance(model.backend, TransformersBackend) and re.search("plain path.*logits differ", caplog.text)


def test_a_processor_that_numbers_its_images_rules_out_the_fast_path(monkeypatch, caplog):
    replace = hf.Qwen2_5_VLProcessor.replace_image_token
    monkeypatch.setattr(
        hf.Qwen2_5_VLProcessor,
        "replace_image_token",
        lambda self, inputs, image_idx, **_: f"{image_idx}{replace(self, inputs, image_idx)}",
    )
    with caplog.at_level(logging.INFO, "circles"):
        assert isinstance(tiny(tiny_models.qwen)._load(), TransformersBackend) and "its processor" in caplog.text


@pytest.mark.parametrize("path", ["fast", "plain"])
def test_reasoning_that_the_template_opens_is_no_reply_when_it_is_cut_off(path):
    def thinking():
        network, processor = tiny_models.qwen()
        processor.chat_template += "{{ '<think>\n' if add_generation_prompt and enable_thinking is not false }}"
        return network, processor

    texts = []
    for kwargs in ({}, {"enable_thinking": False}):
        backend = tiny(thinking, chat_template_kwargs=kwargs)._load()
        ((_, reply),) = (backend if path == "fast" else backend.plain).generate([REQUESTS[0]])
        texts.append(as_read(REQUESTS[0], reply).text)
    assert reply.cut_off and not texts[0] and texts[1]


def test_vllm_s_stored_features_are_exact_within_the_budget_and_never_damaged(caplog):
    folder, features = Path("features/model"), torch.randn(4, 8).bfloat16()
    writer = FeatureFiles(folder, 1.5 * features.nbytes)
    for image in ("a/b", "c"):
        writer.save(image, features)
    reader = FeatureFiles(folder, 1)
    assert reader.verify("a/b") and torch.equal(reader.load("a/b"), features) and not reader.has("c")
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert not FeatureFiles(folder, 1).verify("a/b") and "damaged" in caplog.text and not file.exists()
