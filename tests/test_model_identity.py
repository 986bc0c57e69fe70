"""A reply belongs to the model that gave it: a server's by the name in its replies, a user's class by its code."""

import json
import re
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml
from servers import photo, said
from support import Project

from circles import CirclesError, Request, plugins
from circles.config.load import load
from circles.models import hub
from circles.models.backends.openai.capabilities import Capabilities
from circles.models.cache import Model
from circles.models.entries import ModelEntry
from circles.storage.cache import Cache
from circles.storage.hashing import digest
from circles.workflow import accounts
from circles.workflow.planner import Planner

FIRST, SECOND = Request(("first",), 8), Request(("second",), 8)
CLOSED = Request(("?",), 8, ("cat", "dog"))


def named(name):
    return lambda _: said(name, model=name)


def ask(entry, *requests):
    entry = ModelEntry.model_validate(entry)
    return [reply.text for reply in Model(entry, hub.resolve(entry), Path("cache")).generate(requests, "")]


def advice(failure, key):
    return yaml.safe_load(re.search(rf"`({key}: .*?)`", str(failure.value))[1])


def test_a_restart_with_another_model_stops_and_each_way_on_works(scripted):
    server = scripted(named("A"))
    assert ask(server.entry(), FIRST) == ["A"]
    server.script = named("B")
    with pytest.raises(CirclesError, match=r"now answers as 'B'.*came from 'A'") as failure:
        ask(server.entry(), FIRST, SECOND)
    assert ask(server.entry() | advice(failure, "revision"), FIRST, SECOND) == ["B", "B"]
    server.script = named("A")
    assert ask(server.entry(), FIRST, SECOND) == ["A", "A"]
    server.script = named("B")
    assert ask(server.entry() | advice(failure, "same_model"), FIRST, Request(("third",), 8)) == ["A", "B"]
    with pytest.raises(CirclesError, match="several models"):
        ask(server.entry(), FIRST)


def test_a_change_within_a_job_or_between_two_stops(scripted):
    server = scripted(lambda heard: said("ok", model=heard.text))
    waiting = server.model()
    waiting.confirm_server()
    with pytest.raises(CirclesError, match="now answers as 'second'"):
        server.ask(FIRST, SECOND, concurrency=1)
    with pytest.raises(CirclesError, match="now answers as 'second'"):
        waiting.generate([SECOND], "")


def test_a_new_address_is_asked_once_for_its_model_although_every_reply_is_stored(scripted):
    first, same, other, down = (scripted(script) for script in (*map(named, "AAB"), lambda _: None))
    first.ask(FIRST)
    with pytest.raises(CirclesError, match="now answers as 'B'"):
        other.ask(FIRST)
    with pytest.raises(CirclesError, match=f"`base_url: {first.address}/v1`"):
        down.ask(FIRST, retries=0)
    assert same.ask(FIRST)[0].text == "A" and same.heard and not same.real
    same.heard.clear()
    assert same.ask(FIRST)[0].text == "A" and not same.heard


def test_results_name_their_model_when_no_job_is_due_or_the_cache_is_gone(scripted, tmp_path):
    def confirm():
        accounts.confirm_servers(
            Planner(load([Path("settings.yaml")])).artifacts.values(), Path("cache"), Path("spent")
        )

    first, other = scripted(named("A")), scripted(named("B"))
    project = Project(tmp_path, models=[first.entry()], methods=["rices"], answers="free")
    project.compute()
    project.set(models=[other.entry()])
    with pytest.raises(CirclesError, match="now answers as 'B'"):
        confirm()
    shutil.rmtree("cache")
    project.set(methods=["random", "rices"])
    confirm()
    with pytest.raises(CirclesError, match="now answers as 'B'"):
        project.compute()


def test_a_run_with_nothing_to_do_stops_for_another_model_but_a_dry_run_sends_nothing(scripted, tmp_path):
    first, other = scripted(named("A")), scripted(named("B"))
    project = Project(tmp_path, models=[first.entry()], methods=["none"], answers="free")
    project.run()
    project.set(models=[other.entry()]).run("--dry-run")
    assert not other.heard
    project.run(succeeds=False)
    assert "now answers as 'B'" in project.output


def test_doctor_fails_for_another_model(scripted, tmp_path, cli):
    server = scripted(named("A"))
    server.ask(FIRST)
    Project(tmp_path, models=[server.entry()])
    assert "Model: 'A'" in cli("doctor", "--configfile", "settings.yaml").out
    server.script = named("B")
    assert "now answers as 'B'" in cli("doctor", "--configfile", "settings.yaml", status=1).out


OWN = """
from circles import Reply
from own_helper import WORD

class Mine:
    def generate(self, requests):
        return [(at, Reply(WORD + "")) for at in range(len(requests))]
"""


@pytest.fixture
def own(monkeypatch, tmp_path):
    """Edits a class and its helper."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "")

    def write(word="red", suffix=""):
        Path("own_helper.py").write_text(f"WORD = {word!r}")
        Path("own_model.py").write_text(OWN.replace('""', repr(suffix)))

    write()
    yield write
    for name in ("own_helper", "own_model"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("backend", ["own_model:Mine", "own_model.py:Mine"])
def test_an_edit_to_a_class_or_its_helper_gives_new_answers_unless_a_revision_is_pinned(own, backend):
    entry = {"name": "mine", "backend": backend}
    for word, suffix in [("red", ""), ("tan", ""), ("tan", "!"), ("red", "")]:
        own(word, suffix)
        assert ask(entry, FIRST) == [word + suffix]
        assert ask(entry | {"revision": "1"}, FIRST) == ["red"]


@pytest.mark.parametrize("revision", [None, "1"])
@pytest.mark.parametrize("backend", ["own_model:Mine", "own_model.py:Mine"])
def test_replies_stored_before_code_counted_stay_in_use_until_an_edit(own, backend, revision):
    former = {"name": "mine", "backend": plugins.identity(backend) if ".py" in backend else backend, "model": ""}
    former |= {"revision": revision or "", "dtype": "float32", "options": {}, "processor": {}, "version": 1}
    Cache(Path("cache"), "replies", former).put(FIRST.key, json.dumps(["stored", 1, 1, False]).encode())
    entry = {"name": "mine", "backend": backend, "revision": revision}
    assert ask(entry, FIRST) == ask(entry, FIRST) == ["stored"]
    own("tan")
    assert ask(entry, FIRST) == ["stored" if revision else "tan"]


def test_an_edited_helper_reruns_the_workflow(own, tmp_path):
    project = Project(tmp_path, models=[{"name": "mine", "backend": "own_model.py:Mine"}], methods=["none"])
    for word in ("red", "blue"):
        own(word)
        project.run()
        assert {record["prediction"] for record in project.predictions("none")} == {word}


def old_replies(model):
    return Cache(Path("cache"), "replies", model.identity)


def like_vllm_with_tokens(heard):
    """A token is a letter. By its own rule it takes the first choice, and by a grammar the last."""
    if heard.path == "/tokenize":
        assert heard["add_special_tokens"] is False
        return 200, {}, json.dumps({"tokens": list(heard["prompt"].encode())}).encode()
    rule = heard.get("structured_outputs", {"choice": ["free"]})
    tokens = re.findall(r"<\[(\d+)\]>", rule.get("grammar", "").split(" | never")[0].split("|")[-1])
    return bytes(map(int, tokens)).decode() or rule["choice"][0]


@pytest.mark.parametrize(("found", "setting"), [("vllm", "auto"), (None, "vllm"), ("json_schema", "auto")])
def test_only_replies_that_followed_vllm_s_own_rule_are_asked_again_and_only_once(scripted, found, setting):
    server = scripted(like_vllm_with_tokens)
    server.has_vllm_tokens = True
    model = server.model(constraints=setting)
    for request in (CLOSED, FIRST):
        old_replies(model).put(request.key, json.dumps(["cat", 7, 2, False]).encode())
    (file := Path("cache/v1", Capabilities.KIND, f"{digest(model.identity)}.json")).parent.mkdir()
    file.write_text(json.dumps({"address": f"{server.address}/v1", "limit_field": "max_tokens", "constraint": found}))
    was_vllm = "vllm" in (found, setting)
    for _ in range(2):
        assert ask(server.entry(constraints=setting), CLOSED, FIRST) == [" dog" if was_vllm else "cat", "cat"]
    assert len(server.real) == was_vllm and old_replies(model).get(CLOSED.key)


def test_vllm_in_process_reads_no_reply_of_its_own_rule():
    entries = [
        ModelEntry.model_validate({"name": "smolvlm-256m", "backend": name}) for name in ("vllm", "transformers")
    ]
    found = []
    for model in (Model(entry, "abc", Path("cache")) for entry in entries):
        for request in (CLOSED, FIRST):
            old_replies(model).put(request.key, json.dumps(["cat", 7, 2, False]).encode())
        found += map(bool, Model(model.entry, "abc", Path("cache")).stored.find([CLOSED, FIRST]))
    assert found == [False, True, True, True]


@pytest.mark.parametrize("moves", [False, True])
def test_a_vllm_that_puts_all_images_before_the_text_stops(scripted, moves):
    def script(heard):
        if heard.path != "/tokenize" or "prompt" in heard:
            return like_vllm_with_tokens(heard)
        texts = [part.get("text", "<image>") for part in heard.parts]
        texts.sort(key=lambda text: moves and text != "<image>")
        return 200, {}, json.dumps({"tokens": list("".join(texts).encode())}).encode()

    server = scripted(script)
    server.has_vllm_tokens = True
    request = Request((photo(), "cat", photo(), "?"), 8, ("cat", "dog"))
    with pytest.raises(CirclesError, match="--chat-template-content-format") if moves else nullcontext():
        assert server.ask(request)[0].text == " dog"


@pytest.mark.parametrize("response", [(404, {}, b""), None])
def test_a_vllm_without_tokenize_keeps_its_own_rule_and_says_so(scripted, response, caplog):
    server = scripted(lambda heard: response if heard.path == "/tokenize" else like_vllm_with_tokens(heard))
    server.has_vllm_tokens = True
    assert server.ask(CLOSED, retries=0)[0].text == "cat" and "its own rule" in caplog.text
