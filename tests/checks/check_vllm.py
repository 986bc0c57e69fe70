"""Runs the workflow on real vLLM, in process and as a server, and compares its answers with transformers'.

docs/architecture.md has the command. It needs an environment with both vLLM and circles.
"""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import requests
from support import Project, read_jsonl

from circles.config.entries import presets

SMOL = presets()["models"]["smolvlm-256m"]
ENGINE = {"max_num_batched_tokens": 4096}  # start-up encodes this many image tokens, which is slow on a CPU
SETTINGS = {
    "datasets": ["drawn-birds", "drawn-birds-vqa"],
    "encoder": "siglip-base",
    "methods": ["circles"],
    "shots": 2,
    "limit": 6,
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("vllm"), **SETTINGS)


def answers(project, **keys):
    project.set(models=[{"name": "smolvlm-256m", **keys}]).run()
    return [
        record
        for row in project.rows()
        if row["metric"] == "f1"
        for record in read_jsonl(project.folder / row["predictions"])
    ]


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
                *((record["prediction"], record["captions"][0]["caption"]) for record in (ours, theirs)),
            )
    assert all(
        ours["prompt_tokens"] == theirs["prompt_tokens"]
        for ours, theirs in pairs
        if ours["captions"] == theirs["captions"]
    )
    assert counts["prediction"] >= 0.75 * len(pairs)


@contextmanager
def vllm_serve(log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [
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
        '{"do_image_splitting": false}',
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


def test_an_overlong_prompt_is_refused_alone(tmp_path):
    from circles import CirclesError, Request, hub
    from circles.config.entries import ModelEntry
    from circles.models.cached import Model

    entry = ModelEntry.model_validate({"name": "smolvlm-256m", "backend": "vllm", "context": 256, "engine": ENGINE})
    model, short = Model(entry, hub.resolve(entry), tmp_path), Request(("Hello",), 4)
    with pytest.raises(CirclesError, match=r"1 of 2(?s:.*)long one.*256.*`context`"):
        model.generate([Request(("word " * 400,), 4, about="long one"), short], "")
    assert model.stored.get(short.key)
    first, again, other = (
        model.backend.generate([Request(("Tell a story.",), 12, (), 1.0, seed)]) for seed in (1, 1, 2)
    )
    assert list(first) == list(again) != list(other)
