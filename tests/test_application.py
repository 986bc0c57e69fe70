"""`Answerer` in an application: the examples alone, rows in memory, threads, and the saved file."""

import asyncio
import contextlib
import http.client
import io
import json
import os
import re
import shutil
import sys
import threading
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partialmethod
from pathlib import Path

import fakes
import numpy as np
import pandas as pd
import pytest
import waitress
from PIL import Image
from support import COLOURS, ENCODER, MODEL, hard_photos, photo, photos

import circles
from circles.common.growing import appended, with_room
from circles.storage import saved_files, secrets

MANUAL = Path(__file__).parents[1] / "docs/application.md"
LABELS = ("red", "green", "blue")
COLOUR, BRIGHT = "What colour is it?", "Is it bright?"
CORNER = {"name": "corner", "backend": "fakes:CornerEncoder"}


def picture(seed):
    return photo(Path(f"pictures/{seed}.png"), COLOURS[seed % 3], seed, noise=90)


def answered(seeds):
    """Two questions about each photo."""
    return [
        {"image": str(picture(seed)), "question": question, "answer": answer}
        for seed in seeds
        for question, answer in ((COLOUR, LABELS[seed % 3]), (BRIGHT, ("yes", "no")[seed % 2]))
    ]


def shown(examples):
    return [(example.picture.digest, example.question, example.answer, example.source) for example in examples]


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """Gives the fakes' calls since it was last asked, by kind."""
    monkeypatch.setenv("FAKE_CALLS", str(log := tmp_path / "calls.txt"))

    def since():
        counts = Counter(line.split()[0] for line in log.read_text().splitlines()) if log.exists() else Counter()
        log.write_text("")
        return counts

    return since


@pytest.mark.parametrize(
    ("method", "settings"), [("rices", {"order": "best-last"}), ("circles", {}), ("knn", {}), ("auto", {})]
)
def test_the_examples_alone_cost_no_answer(answerer, calls, method, settings):
    asker = answerer(answered(range(9)), method, **settings).warm_up()
    calls()
    examples = asker.examples(picture(20), COLOUR)
    assert examples and not calls()["answer"]
    assert examples == asker.ask(picture(20), COLOUR).examples


def test_after_warming_up_a_question_loads_nothing_and_embeds_only_itself(answerer, calls):
    answerer(answered(range(6)), "circles").ask(picture(20), COLOUR)  # fills the cache, which must not fool it
    asker = answerer(answered(range(7)), "circles").warm_up()
    calls()
    asker.ask(picture(21), COLOUR)
    made = calls()
    assert made["image"] == made["answer"] == 1 and not made["load-model"] and not made["load-encoder"]


def test_rows_in_memory_equal_their_table(answerer):
    rows = answered(range(6))
    pd.DataFrame(rows).to_csv("qa.csv", index=False)
    expected = answerer("qa.csv", "rices").messages(picture(20), COLOUR)
    as_bytes = [row | {"image": Path(row["image"]).read_bytes()} for row in rows]
    as_images = (row | {"image": Image.open(row["image"])} for row in rows)
    renamed = {"rows": pd.DataFrame(rows).rename(columns={"image": "shot"}), "columns": {"image": "shot"}}
    for data in (rows, as_bytes, as_images, pd.DataFrame(as_bytes), renamed):
        assert answerer(data, "rices").messages(io.BytesIO(picture(20).read_bytes()), COLOUR) == expected
    assert answerer(rows, "rices").examples(picture(0), COLOUR)[0].id == "pictures/0.png#1"
    pairs = [(picture(seed), np.int64(seed % 3)) for seed in range(9)]
    assert answerer(pairs, "knn").ask(bytearray(picture(4).read_bytes())).text == "1"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no rows"),
        (["a.png"], "Row 1 is 'a.png'"),
        ([{"shot": "a.png", "label": "x"}], "which of the rows' keys"),
        ([{"image": 3, "label": "x"}], "Row 1: An image is"),
        ([("gone.png", "x"), (b"no image", "y")], "gone.png: missing"),
    ],
)
def test_bad_rows_are_named(answerer, rows, message):
    with pytest.raises(circles.CirclesError, match=message):
        answerer(rows, "rices")


def test_each_image_of_a_batch_may_have_its_own_question(answerer):
    asker, images = answerer(answered(range(6)), "rices"), [picture(20), picture(20), picture(21).read_bytes()]
    questions, choices = [COLOUR, BRIGHT, COLOUR], [[], ["yes", "no"], ["red", "pink"]]
    singly = list(map(asker.ask, images, questions, choices))
    assert asker.ask_many(iter(images), questions, choices) == singly and singly[1].text in ("yes", "no")
    with pytest.raises(circles.CirclesError, match="2 entries for 3 images"):
        asker.ask_many(images, questions[:2])


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("rices", {}),
        ("random", {}),
        ("circles", {}),
        ("rices", {"image_encoders": [CORNER]}),
        ("rices", {"one_per_image": True}),
        ("muier", {"one_per_image": True}),
    ],
)
def test_after_adding_it_selects_as_a_fresh_one_does(answerer, method, settings):
    rows = answered(range(12))
    grown = answerer(rows[:8], method, **settings)
    for row in rows[8:]:
        grown.examples(picture(30), COLOUR)
        grown.add(row["image"], row["answer"], row["question"])
    fresh = answerer(rows, method, **settings)
    for seed in range(30, 34):
        assert shown(grown.examples(picture(seed), BRIGHT)) == shown(fresh.examples(picture(seed), BRIGHT))


def test_appending_never_changes_an_array_that_somebody_holds():
    start, ones = with_room(np.zeros((3, 2), np.float32)), np.ones((1, 2), np.float32)
    first, same, other = appended(start, ones), appended(start, ones), appended(start, 2 * ones)
    assert np.shares_memory(first, start) and np.shares_memory(same, first) and not np.shares_memory(other, first)
    assert [rows[:, 0].tolist() for rows in (start, first, other)] == [[0] * 3, [0, 0, 0, 1], [0, 0, 0, 2]]
    assert appended(first[1:], ones)[:, 0].tolist() == [0, 0, 1, 1]
    assert len(appended(first, np.ones((999, 2), np.float32))) == 1003


@pytest.mark.parametrize("method", ["rices", "circles", "auto"])
def test_sixteen_threads_ask_and_add_at_once(answerer, method):
    asker = answerer(answered(range(6)), method, model=MODEL | {"options": {"seconds": 0.001}}, trial_calls=12)
    images = {seed: picture(seed).read_bytes() for seed in range(100, 148)}

    def work(first):
        for seed in range(first, 148, 16):
            asker.ask(images[seed], BRIGHT)
            asker.add(images[seed], f"answer {seed}", COLOUR)
            assert f"answer {seed}" in [example.answer for example in asker.ask(images[seed], COLOUR).examples]
        asker.save("shop.circles")

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(100, 116)))
    loaded = circles.Answerer.load("shop.circles")
    assert len(asker) == len(loaded) == 12 + 48
    assert all(loaded.examples(image, COLOUR)[0].answer == f"answer {seed}" for seed, image in images.items())


@pytest.mark.parametrize("method", ["rices", "circles"])
def test_a_server_gets_the_async_questions_at_once(answerer, scripted, method):
    together = threading.Barrier(3, timeout=30)  # no request is answered until three have arrived

    def reply(heard):
        if len(heard.images) > 4 and "all at once" in heard.text:
            together.wait()
        return "red"

    asker = answerer(answered(range(6)), method, model=scripted(reply).entry(retries=0))
    asker.ask(picture(20), COLOUR)

    async def serve():
        await asker.add_async(picture(21), "red", COLOUR)
        return await asyncio.gather(*(asker.ask_async(picture(seed), "all at once?") for seed in (21, 22, 23)))

    assert [answer.text for answer in asyncio.run(serve())] == ["red"] * 3 and len(asker) == 13


def moved_to_a_fresh_folder(monkeypatch, tmp_path):
    for folder in ("pictures", "photos", "cache", "prompts"):
        shutil.rmtree(tmp_path / folder, ignore_errors=True)
    (tmp_path / "fresh").mkdir()
    (tmp_path / "shop.circles").rename(tmp_path / "fresh/shop.circles")
    monkeypatch.chdir(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("circles", {"prompts": "prompts", "turns": False}),
        ("rices", {"prompts": "short", "one_per_image": True, "image_encoders": [CORNER]}),
        ({"method": "random", "settings": {"shots": 3, "removed": 0.3}}, {}),
        ("auto", {}),
    ],
)
def test_a_saved_file_gives_the_same_messages_in_a_fresh_folder(
    answerer, calls, monkeypatch, tmp_path, method, settings
):
    Path("prompts").mkdir()
    Path("prompts/system.txt").write_text("You inspect fruit.")
    pd.DataFrame(answered(range(8))).assign(customer="Mrs Private").to_csv("qa.csv", index=False)
    asker, query = answerer("qa.csv", method, **settings), picture(20).read_bytes()
    asker.ask(query, COLOUR)
    asker.add(picture(20).absolute(), "pink", BRIGHT)
    asker.save("shop.circles")
    expected, explanation = asker.messages(query, COLOUR), asker.explanation
    content = Path("shop.circles").read_bytes()
    assert b"Mrs Private" not in content and os.fsencode(tmp_path) not in content
    Path("qa.csv").unlink()
    moved_to_a_fresh_folder(monkeypatch, tmp_path)
    calls()
    loaded = circles.Answerer.load("shop.circles")
    assert loaded.messages(query, COLOUR) == expected and loaded.explanation == explanation
    made = calls()
    assert made["image"] <= 1 and not made["answer"]
    loaded.add(query, "red", COLOUR)
    loaded.save("shop.circles")
    assert os.listdir() == ["shop.circles"] and len(circles.Answerer.load("shop.circles")) == len(asker) + 1


def test_a_saved_classifier_keeps_its_question_and_its_classes(answerer, monkeypatch, tmp_path):
    photos(Path("photos"))
    asker, query = answerer(method="discriminant"), photo(Path("query.png"), (240, 240, 240)).read_bytes()
    asker.ask(query)
    asker.add(query, "white", "Which colour?")
    asker.save("shop.circles")
    expected = asker.ask(query)
    moved_to_a_fresh_folder(monkeypatch, tmp_path)
    assert circles.Answerer.load("shop.circles").ask(query) == expected and "white" in expected.scores


def test_a_saved_file_holds_no_key(answerer, scripted, monkeypatch):
    server, key = scripted(lambda _: "red"), "sk-0123456789abcdefghij"
    entry = server.entry(options={"api_key": key})
    answerer(answered(range(4)), "rices", model=entry).save("shop.circles")
    assert key.encode() not in Path("shop.circles").read_bytes()
    for name in [name for name in os.environ if name.startswith(secrets.PREFIX)]:  # as in another process
        monkeypatch.delenv(name)
    loaded = circles.Answerer.load("shop.circles")
    assert loaded.messages(picture(9), COLOUR)
    with pytest.raises(circles.CirclesError, match="give `load` the model's"):
        loaded.ask(picture(9), COLOUR)
    again = circles.Answerer.load("shop.circles", entry, shots=2).ask(picture(9), COLOUR)
    assert again.text == "red" and len(again.examples) == 2


def edit_saved(change):
    saved = saved_files.read(Path("shop.circles"), "Answerer")
    change(saved.content)
    saved_files.write(saved_files.output(Path("edited.circles"), "Answerer", Path("cache")), "Answerer", saved)
    return "edited.circles"


def test_a_saved_file_runs_only_the_user_s_own_unedited_classes(answerer, calls, monkeypatch):
    monkeypatch.setitem(sys.modules, "fakes", fakes)  # editing mine.py unloads it, and other tests patch it
    code = "from pathlib import Path\nfrom fakes import Encoder\n"
    Path("mine.py").write_text(code)
    answerer(answered(range(4)), "rices", encoder={"name": "mine", "backend": "mine.py:Encoder"}).save("shop.circles")
    assert all(
        name.endswith((".txt", ".json", ".npy", "pictures")) for name in zipfile.ZipFile("shop.circles").namelist()
    )
    expected = circles.Answerer.load("shop.circles").examples(picture(9), COLOUR)
    for changed, reason in [
        ({"backend": "subprocess:Popen"}, "a library's code"),
        ({"backend": "mine.py:Path"}, "has no `embed_images`"),
        ({"options": {"trust_remote_code": True}}, "run code from its repository"),
    ]:
        with pytest.raises(circles.CirclesError, match=reason):
            circles.Answerer.load(edit_saved(lambda content, new=changed: content["settings"]["encoder"].update(new)))
    Path("mine.py").write_text(f"{code}Path('imported').touch()\n")
    with pytest.raises(circles.CirclesError, match="has been edited"):
        circles.Answerer.load("shop.circles")
    assert not Path("imported").exists()
    calls()
    assert circles.Answerer.load("shop.circles", trust_code=True).examples(picture(9), COLOUR) == expected
    assert calls()["image"] == 5  # the old code's vectors are not used


def test_a_damaged_file_and_a_changed_picture_are_named(answerer):
    asker = answerer(answered(range(4)), "rices")
    asker.save("shop.circles")
    for change in (lambda content: content["examples"].clear(), lambda content: content.pop("dataset")):
        with pytest.raises(circles.CirclesError, match="cut off or damaged"):
            circles.Answerer.load(edit_saved(change))
    before = Path("shop.circles").read_bytes()
    shutil.copy(picture(9), "pictures/0.png")
    with pytest.raises(circles.CirclesError, match=r"0\.png changed"):
        asker.save("shop.circles")
    assert Path("shop.circles").read_bytes() == before


def test_answerers_in_other_folders_share_the_project_s_cache_and_few_files(answerer, calls, monkeypatch, tmp_path):
    data, queries = photos(tmp_path / "photos"), [picture(seed).absolute() for seed in range(12)]
    answerer(method="rices").ask(queries[0])
    files = len(list(Path("cache").rglob("*")))
    (tmp_path / "service").mkdir()
    monkeypatch.chdir(tmp_path / "service")
    calls()
    askers = [answerer(data, "rices") for _ in queries]
    answers = [asker.ask(query).text for asker, query in zip(askers, queries, strict=True)]
    assert calls()["image"] == 11 and not os.listdir() and len(list((tmp_path / "cache").rglob("*"))) == files
    assert [answer.text for answer in answerer(data, "rices").ask_many(queries)] == answers and not calls()


@pytest.mark.parametrize("method", ["rices", "random", "muier", "mmices", "circles", "diverse"])
def test_one_example_for_each_image_with_the_question_that_fits(answerer, method):
    rows = answered(range(9))
    asker = answerer(rows, method, shots=8, one_per_image=True)
    for question, fitting in ((BRIGHT, BRIGHT), ("Which colour has this?", COLOUR)):
        examples = asker.examples(picture(20), question)
        assert len({example.picture for example in examples}) == 8
        assert {example.question for example in examples} == {fitting}
    with pytest.raises(circles.CirclesError, match="has 9 different images"):
        answerer(rows, method, shots=10, one_per_image=True).ask(picture(20), COLOUR)


class Distracted:
    """It reads the answer from the query's corner, but only if it is shown examples, and no photo twice."""

    def generate(self, requests):
        for position, request in enumerate(requests):
            query, examples = request.pictures[0], request.pictures[1:-1]
            is_alert = examples and len(set(examples)) == len(examples)
            yield position, circles.Reply(LABELS[query.load().getpixel((0, 0))[0]] if is_alert else "unsure")


def test_auto_tries_one_example_for_each_image(answerer):
    files = sorted(hard_photos(Path("photos"), train=8, test=0).glob("*/*/*"))
    rows = [{"image": file, "question": question, "answer": file.parent.name} for file in files for question in "AB"]
    asker = answerer(rows, "auto", model={"name": "distracted", "backend": "test_application:Distracted"})
    assert asker.explanation.startswith("It uses rices with one example an image")
    assert json.dumps(asker.messages(files[0], "A")).count("Question: A") == 6


@pytest.mark.parametrize("turns", [False, True])
def test_a_system_prompt_is_a_template_and_is_sent_in_its_role(answerer, scripted, turns):
    server, settings = scripted(lambda _: "red"), {"turns": turns, "answers": "free"}
    photos(Path("photos"))
    plain = answerer(method="rices", model=server.entry(), **settings)
    plain.ask(picture(1))
    prompts = {"system": "You sort {{ classes | join('/') }}.\n"}
    asker = answerer(method="rices", model=server.entry(), prompts=prompts, **settings)
    asker.ask(picture(1))
    system = {"role": "system", "content": "You sort blue/green/red."}
    assert server.real[-1]["messages"] == asker.messages(picture(1)) == [system, *plain.messages(picture(1))]
    with pytest.raises(circles.CirclesError, match=r"system\.txt can't be filled"):
        answerer(method="rices", prompts={"system": "{{ query.image }}"}).ask(picture(1))
    assert json.dumps(answerer(method="rices", prompts=prompts).messages(picture(1))[0]).count("system") == 1


def test_the_manual_s_application_runs_as_a_web_service(monkeypatch):
    photos(Path("all"))
    Path("all/train").rename("photos")
    pd.DataFrame(answered(range(6))).to_csv("qa.csv", index=False)
    for seed, name in enumerate(["new.jpg", "more.jpg"]):
        photo(Path(name), seed=seed)
    start = circles.Answerer.__init__
    monkeypatch.setattr(circles.Answerer, "__init__", partialmethod(start, model=MODEL, encoder=ENCODER))
    names = {"__name__": "service"}
    for block in re.findall(r"(?ms)^```python\n(.*?)^```", MANUAL.read_text().partition("## An Answerer in")[2]):
        exec(block, names)
    assert len(names["answers"]) == 2 and len(names["from_rows"]) == 18
    server = waitress.create_server(names["app"], host="127.0.0.1", port=0)
    threading.Thread(target=server.run, daemon=True).start()

    def post(path, content):
        connection = http.client.HTTPConnection("127.0.0.1", server.effective_port, timeout=60)
        connection.request("POST", path, content, {"Content-Type": "application/x-www-form-urlencoded"})  # as curl does
        with contextlib.closing(connection), connection.getresponse() as response:
            return response.status, json.load(response)

    image = picture(40).read_bytes()
    assert post("/examples?question=Which%3F&answer=quince", image) == (200, {"examples": 14})
    status, reply = post("/ask?question=Which%3F", image)
    assert status == 200 and reply["examples"][0] == "the image" and reply["answer"]
    assert post("/ask?question=Which%3F", b"no image") == (400, {"error": "the image: damaged, or not an image"})
    server.task_dispatcher.shutdown()
    server.trigger.pull_trigger(server.close)
    assert len(circles.Answerer.load("shop.circles")) == 14
