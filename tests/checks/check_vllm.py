"""Runs the workflow on real vLLM, in process and as a server, and compares its answers with transformers'.

docs/architecture.md has the command. It needs an environment with both vLLM and circles.
"""

import gc
import json
import os
import random
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
import requests
import tiny_models
import yaml
from support import ENCODER, REPOSITORY, Project, photos
from test_fast_path import A, B, C
from test_likelihood import tiny

from circles import Refusal, Request
from circles.common.presets import presets

SMOL = presets()["models"]["smolvlm-256m"]
ENGINE = {"max_num_batched_tokens": 512, "max_num_seqs": 8}  # start-up encodes a whole batch, which is slow on a CPU
CELLS = {"drawn-birds": "rices", "drawn-birds-vqa": "circles"}  # constrained and free answers


@pytest.fixture(scope="module", autouse=True)
def engine_in_its_own_process():
    """As on a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")
        yield


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("vllm"), datasets=[], encoder="siglip-base", shots=2, limit=8)


def answers(project, **keys):
    records = []
    for dataset, method in CELLS.items():
        project.set(datasets=[dataset], methods=[method], models=[{"name": "smolvlm-256m", **keys}]).run()
        records += [{"captions": None} | record for record in project.predictions(method)]
    return records


def compare(name, records, expected):
    pairs = list(zip(records, expected, strict=True))
    counts = {
        key: sum(ours[key] == theirs[key] for ours, theirs in pairs)
        for key in ("captions", "prompt_tokens", "prediction")
    }
    print(f"\n{name}: equal to transformers in {counts} of {len(pairs)} queries")
    for ours, theirs in pairs:
        if (ours["prediction"], ours["captions"]) != (theirs["prediction"], theirs["captions"]):
            print(
                " ",
                ours["id"],
                *((record["prediction"], record["captions"]) for record in (ours, theirs)),
            )
    assert set(counts.values()) == {len(pairs)}


@contextmanager
def vllm_serve(log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [
        "--max-num-batched-tokens",
        "512",
        "--max-num-seqs",
        "8",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--dtype",
        "float32",
        "--chat-template-content-format",
        "openai",
    ]
    command = [
        os.path.join(os.path.dirname(sys.executable), "vllm"),
        "serve",
        SMOL["model"],
        *options,
        "--mm-processor-kwargs",
        json.dumps(SMOL["processor"]),
    ]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, log.read_text()
                try:
                    requests.get(f"http://127.0.0.1:{port}/health", timeout=5).raise_for_status()
                    break
                except requests.RequestException:
                    time.sleep(1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def test_in_process(project):
    compare("In process", answers(project, backend="vllm", engine=ENGINE), answers(project))


def test_as_a_server(project, tmp_path):
    with vllm_serve(tmp_path / "server.log") as address:
        served = answers(project, backend="openai", base_url=address)
    compare("As a server", served, answers(project))


def test_each_set_of_choices_gets_its_own_masks_whatever_was_asked_before():
    import torch
    import xgrammar

    from circles.models.requests import vllm_grammar

    words, chance = [*(f"w{number}" for number in range(12)), *"0123456789abcdef", "</s>"], random.Random(0)
    end = len(words) - 1
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(words, stop_token_ids=[end]))
    mask = xgrammar.allocate_token_bitmask(1, len(words))
    for _ in range(400):
        choices = [chance.choices(range(12), k=chance.randint(1, 3)) for _ in range(chance.randint(1, 4))]
        matcher = xgrammar.GrammarMatcher(compiler.compile_lark(vllm_grammar(choices)))
        for length, token in enumerate([*choices[0], end]):
            matcher.fill_next_token_bitmask(mask)
            xgrammar.apply_token_bitmask_inplace(logits := torch.zeros(1, len(words)), mask)
            expected = {[*choice, end][length] for choice in choices if choice[:length] == choices[0][:length]}
            assert set(logits[0].isfinite().nonzero().flatten().tolist()) == expected
            assert matcher.accept_token(token)


def test_an_overlong_prompt_is_refused_alone(tmp_path):
    from circles import CirclesError
    from circles.models import hub
    from circles.models.cache import Model
    from circles.models.entries import ModelEntry

    entry = ModelEntry.model_validate({"name": "smolvlm-256m", "backend": "vllm", "context": 256, "engine": ENGINE})
    model, short = Model(entry, hub.resolve(entry), tmp_path), Request(("Hello",), 4)
    with pytest.raises(CirclesError, match=r"1 of 2(?s:.*)long one.*256.*`context`"):
        model.generate([Request(("word " * 400,), 4, about="long one"), short], "")
    assert model.stored.cache.get(short.key)
    first, again, other = (
        model.backend.generate([Request(("Tell a story.",), 12, (), 1.0, seed)]) for seed in (1, 1, 2)
    )
    assert list(first) == list(again) != list(other)


def test_a_second_job_uses_the_features_that_the_first_stored(tmp_path):
    from test_backends import PICTURES

    from circles.models import hub
    from circles.models.cache import Model
    from circles.models.entries import ModelEntry

    entry = ModelEntry.model_validate({"name": "smolvlm-256m", "backend": "vllm", "context": 512, "engine": ENGINE})
    requests = [Request((picture, "What colour is this?"), 8) for picture in PICTURES[:2]]

    def replies(cache):
        backend = Model(entry, hub.resolve(entry), cache)._load()
        return [reply.text for request in requests for _, reply in backend.generate([request])]

    replies(tmp_path / "earlier")  # an earlier engine of this process must not get the later ones' features
    first = replies(tmp_path)
    file, other = (file for file in tmp_path.glob("v1/features/*/*.data") if "-" not in file.name)
    contents = file.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0])
    file.write_bytes(contents[1])
    assert first[0] != first[1] and replies(tmp_path) == first[::-1]  # swapped files swap the answers


TINY = {"backend": "vllm", "context": 512, "engine": ENGINE}


def engines():
    alive = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "EngineCore" in " ".join(child.cmdline())]


@pytest.mark.parametrize("family", ["qwen", "qwen3", "gemma"])
def test_two_engines_in_one_process_give_the_scores_of_transformers_with_and_without_pixels(family, monkeypatch):
    build = tiny_models.FOR_VLLM[family]
    labels = ("cat", "cattle", "dog")
    overlong = Request((A, "word " * 200), 9, labels)
    asked = [Request(parts, 9, labels, scored=True) for parts in [("a\n", A, "x", B, C, "\n?"), (B, A, B), ("none",)]]
    asked += [Request((C, "?"), 9, labels), Request((A, "?"), 4)]
    # On a CPU, vLLM does not let an image's tokens attend to its later tokens, as Gemma's should.
    tolerance = 0.2 if family == "gemma" else 0.01
    expected = dict(tiny(build)._load().generate(asked))
    model = tiny(build, **TINY)
    for has_stored_features in (False, True):
        backend = model._load()
        assert backend.prompts._can_be_assembled and len(engines()) == 1
        if has_stored_features:
            monkeypatch.delattr(type(A), "load")
        replies = dict(backend.generate([overlong, *asked]))  # the overlong prompt shares an image with the others
        assert isinstance(replies.pop(0), Refusal)
        for position, reply in expected.items():
            assert replies[position + 1].prompt_tokens == reply.prompt_tokens
            assert replies[position + 1].text.rstrip("\ufffd") == reply.text.rstrip("\ufffd")  # half a character
            assert replies[position + 1].scores == pytest.approx(reply.scores, abs=tolerance)
    del backend
    gc.collect()
    assert engines() == []


SCRIPT = """
import importlib.util, sys

spec = importlib.util.spec_from_file_location("circles", sys.argv[1])
circles = sys.modules["circles"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(circles)
print("script runs", flush=True)
answerer = circles.Answerer("photos/", {model}, "rices", encoder={encoder}, shots=2)
print("answer:", answerer.ask("photos/test/red/6.png"))
"""


def test_a_script_without_a_main_guard_runs_once_even_where_circles_is_not_installed(tmp_path):
    photos(tmp_path / "photos")
    model = TINY | {"model": str(tiny_models.saved(tiny_models.FOR_VLLM["qwen"], tmp_path / "model"))}
    (script := tmp_path / "script.py").write_text(SCRIPT.format(model=model, encoder=ENCODER))
    printed = subprocess.check_output(
        [sys.executable, script, REPOSITORY / "src/circles/__init__.py"],
        env=os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")},
        text=True,
    )
    assert printed.count("script runs") == printed.count("answer:") == 1


def test_paper_check_runs_to_its_end(assets, tmp_path):
    folder = tiny_models.saved(tiny_models.FOR_VLLM["qwen"], tmp_path / "model")
    small_images = {"size": {"shortest_edge": 3136, "longest_edge": 3136}}
    model = {"name": "qwen2.5-vl-3b", "model": str(folder), "dtype": "float32", "processor": small_images}
    model |= {"context": 8192, "engine": ENGINE, "max_tokens": 8, "cut_off": "score"}
    project = Project(tmp_path, datasets=[{"name": "cub", "root": str(assets / "data/cub"), "partial": True}])
    paper_check = yaml.safe_load((REPOSITORY / "workflow/configs/paper-check.yaml").read_text())
    project.settings = paper_check | {"datasets": project.settings["datasets"]}
    project.set(models=[model], encoder="siglip-base", limit=4).run(timeout=3600)
    assert [len(project.predictions(method)) for method in ("rices", "circles")] == [4, 4]


def test_no_memory_is_reserved_for_videos_where_vllm_allows_that(tmp_path):
    from vllm.config.multimodal import BaseDummyOptions, MultiModalConfig

    from circles.models.backends.vllm.engine import _settings
    from circles.models.entries import ModelEntry
    from circles.models.registry import Loading
    from circles.models.vision_features import FeatureFiles

    settings = _settings(
        ModelEntry.model_validate("qwen3-vl-4b"), Loading(None, tmp_path, ""), FeatureFiles(tmp_path, 1)
    )
    video = MultiModalConfig(limit_per_prompt=settings["limit_mm_per_prompt"]).limit_per_prompt["video"]
    assert video.count == 0 and not (hasattr(BaseDummyOptions, "allow_embeds") and video.allow_embeds)
