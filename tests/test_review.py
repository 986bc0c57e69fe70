"""`circles review` and `circles audit --review` without a browser: what is saved, advised and refused."""

import csv
import io
import itertools
import json
import os
import shutil
import socket
from pathlib import Path

import pytest
from PIL import Image
from support import ENCODER, MODEL, photo, photos

from circles.cli import _parser
from circles.cli.options import workflow_settings
from circles.datasets.loading import prepare
from circles.labelling.review.progress import Gains
from circles.labelling.review.screens import class_key
from circles.labelling.review.server import Server, application

FAKES = ["--config", f"encoder={json.dumps(ENCODER)}", "models=[]"]
CLASSES = ["--classes", "red,green,blue"]


def rows(file):
    with open(file, newline="", encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


def truth(card):
    return Path(card["name"]).parent.name


class Tab:
    def __init__(self, review):
        self.client = application(review, "secret").test_client()

    def post(self, path, status=200, **content):
        reply = self.client.post(f"/{path}?token=secret", json=content)
        assert reply.status_code == status, reply.text
        return reply.json

    def cards(self, view="next", **request):
        return self.post("show", view=view, **request)["screen"]["cards"]

    def card(self, **request):
        return self.cards(**request)[0]

    def decide(self, card, label, status=200):
        seen = card["decision"]["entry"] if card["decision"] else 0
        return self.post("decide", status, decisions=[{"id": card["id"], "label": label, "seen": seen}])

    def answer(self, count, **request):
        """Gives the true labels, and returns the cards."""
        return [card for _ in range(count) if self.decide(card := self.card(**request), truth(card))]

    def answers(self):
        return {card["name"]: card["decision"]["label"] for card in self.cards("answers")}

    def keys(self):
        return {entry["label"]: entry["key"] for entry in self.post("show", view="answers")["status"]["classes"]}


@pytest.fixture
def serve(cli, monkeypatch):
    """Runs a command, and calls `use` with a tab in place of serving. It returns what `use` does."""
    photos(Path("all"), train=6, test=12)
    Path("all/train").rename("photos")
    Path("all/test").rename("new")
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(use, *command, fakes=FAKES):
        found = []
        monkeypatch.setattr(Server, "serve", lambda _, review: found.append(use(Tab(review))))
        run.printed = cli(*(command or ["review", "new", *CLASSES]), *fakes)
        return found[0]

    return run


def test_answers_reach_the_labels_and_survive_a_renamed_folder_and_half_a_line(serve, cli):
    cards = serve(lambda tab: tab.answer(9))
    assert serve.printed.out.startswith("http://127.0.0.1:")
    assert all(row["label"] == Path(row["image"]).parent.name for row in rows("labels.csv"))
    assert [card["is_check"] for card in cards] == [False, False, False, True] * 2 + [False]
    assert [example["label"] for example in cards[-1]["beside"] if example["picture"]][:1] == [truth(cards[-1])]
    Path("new").rename("renamed")
    with Path("labels-answers.journal").open("a") as journal:
        journal.write('{"decisions": [{"id"')
    answers, progress = serve(
        lambda tab: (tab.answer(1) and tab.answers(), tab.post("progress")), "review", "renamed", *CLASSES
    )
    assert answers.items() > {card["name"].replace("new", "renamed"): truth(card) for card in cards}.items()
    assert "2 spot checks" in progress["accuracy"]["text"] and len(rows("labels-answers.csv")) == 10
    cli("label", "renamed", "--data", "labels-answers.csv", *FAKES)
    assert sum(row["reason"] == "labelled in the data" for row in rows("labels.csv")) == 10


def test_checks_of_a_folder_say_nothing_once_it_has_grown(serve):
    serve(lambda tab: tab.answer(4))
    photo(Path("new/red/later.png"), seed=99)
    answers, progress = serve(lambda tab: (tab.answers(), tab.post("progress")))
    assert len(answers) == 4 and progress["accuracy"] is None and "start again" in serve.printed.err


def test_each_project_and_each_question_keeps_its_own_answers(serve):
    shutil.copytree("photos", "swapped")
    for old, new in (("red", "spare"), ("green", "red"), ("blue", "green"), ("spare", "blue")):
        Path("swapped", old).rename(Path("swapped", new))
    projects = [
        ["new", "--data", "photos"],
        ["new", "--data", "swapped"],
        ["new", "--classes", "big,small"],
        ["new", *CLASSES, "--question", "Which colour is its corner?"],
        ["photos", *CLASSES],
    ]
    for project in projects:
        assert serve(lambda tab: (tab.answers(), tab.answer(1))[0], "review", *project) == {}
    assert [len(rows(file)) for file in Path().glob("labels-answers*.csv")] == [1] * 5
    assert len(serve(Tab.answers, "review", "new", "--classes", "huge,big,small")) == 1


def test_two_tabs_cannot_undo_each_other(serve):
    def use(tab):
        card = tab.card()  # both tabs show it
        first = tab.decide(card, "red")["entry"]
        assert "another tab has answered 'red'" in tab.decide(card, "blue", 409)["problem"]
        assert tab.decide(card, "red") == {}
        second = tab.decide(tab.card(id=card["id"]), "green")["entry"]
        tab.post("undo", 409, entry=first)
        assert tab.answers() == {card["name"]: "green"}
        tab.post("undo", entry=second)
        tab.post("undo", 409, entry=second)
        return {card["name"]: "red"}

    assert serve(use) == serve(Tab.answers)


def test_a_new_class_keeps_its_key_and_a_mistyped_one_goes_with_its_answer(serve):
    def use(tab):
        mistyped = tab.decide(tab.card(), "pnik")["entry"]
        tab.decide(tab.card(), " pink ")
        tab.decide(tab.card(), "PINK")
        tab.post("undo", entry=mistyped)
        return tab.keys()

    keys = {"red": "1", "green": "2", "blue": "3", "pink": "5"}
    assert serve(use) == keys == serve(Tab.keys, "review", "new", "--classes", "blue,red,green")
    respelled = serve(Tab.keys, "review", "new", "--classes", "red,green,blue,Pink")
    assert respelled["Pink"] == "5" and {row["label"] for row in rows("labels-answers.csv")} == {"Pink"}
    codes = sorted(map(class_key, range(2000)))
    assert not any(later.startswith(code) for code, later in itertools.pairwise(codes))


def test_any_typed_label_and_none_of_these_come_back_through_data(serve, cli):
    labels = ["NULL", "unlabelled", "-", "NaN", "#N/A", "=1+1", "a|b, c", "[1]", "'x'", "crème", None, *["red"] * 9]
    given = serve(lambda tab: {card["name"]: label for label in labels if tab.decide(card := tab.card(), label)})
    assert "=1+1" not in [row["label"] for row in rows("labels-answers.csv")]
    cli("label", "new", "--data", "photos", "--data", "labels-answers.csv", *FAKES)
    found = {row["image"]: row["label"].removeprefix("'") or None for row in rows("labels.csv")}
    assert found.items() > given.items()


def test_its_own_answers_given_as_data_can_still_be_corrected(serve):
    (card,) = serve(lambda tab: tab.answer(1))
    serve(
        lambda tab: tab.decide(tab.card(id=card["id"]), None), "review", "new", *CLASSES, "--data", "labels-answers.csv"
    )
    assert [row["decision"] for row in rows("labels-answers.csv")] == ["none of these"]


def test_an_edited_table_is_kept_and_a_failed_write_is_not_confirmed(serve, monkeypatch):
    def use(tab):
        tab.answer(1)
        Path("labels-answers.csv").write_text(edited := Path("labels-answers.csv").read_text() + "\n")
        tab.answer(1)
        assert Path("labels-answers-edited-1.csv").read_text() == edited
        card = tab.card()
        with monkeypatch.context() as full_disk:
            full_disk.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
            assert "not saved" in tab.decide(card, "pink", 500)["problem"]
        tab.answer(1)
        return tab.answers()

    assert (answers := serve(use)) == serve(Tab.answers) and len(answers) == 3 and "pink" not in answers.values()


def test_the_grids_hold_sure_images_and_strangers_and_skipped_images_come_again(serve):
    for number in range(2):
        photo(Path(f"new/white/{number}.png"), (250, 250, 250), number, noise=5)

    def use(tab):
        assert {truth(card) for card in tab.cards("sure", label="green")} == {"green"}
        assert {f"new/white/{number}.png" for number in range(2)} <= {card["name"] for card in tab.cards("unlike")}
        skipped = tab.card(only_checks=True)
        others = tab.answer(37, skip=[skipped["id"]])
        assert skipped not in others and tab.cards(skip=[skipped["id"]]) == [] and tab.card()["id"] == skipped["id"]

    serve(use, "review", "new", "--data", "photos")


def test_the_advice_counts_the_labels_that_the_last_answers_changed():
    gains, labels = Gains(), ["dog"] * 50 + ["cat"] * 950
    gains.compare(0, ["cat"] * 1000)
    for answers in filter(gains.is_due, range(26)):
        gains.compare(answers, labels, range(45, 45 + answers))
    assert (gains.latest.answers, gains.latest.corrected, gains.latest.changed) == (20, 5, 45)
    assert not gains.latest.is_little
    gains.compare(30, labels, range(45, 75))
    assert gains.latest.is_little


def test_open_questions_take_typed_answers(serve, cli):
    command = ["review", "new/red", "--data", "{path: photos, task: open}", "--question", "What?", "--method", "rices"]
    fakes = ["--model", json.dumps(MODEL), *FAKES[:2], "shots=2"]
    assert "Give the method auto" in cli(*command[:-2], *fakes, status=1).err
    name = serve(lambda tab: tab.decide(card := tab.card(), "A red\nwall.") and card["name"], *command, fakes=fakes)
    assert {row["image"]: row["label"] for row in rows("labels.csv")}[name] == "A red\nwall."
    assert [(row["question"], row["answer"]) for row in rows("labels-answers.csv")] == [("What?", "A red\nwall.")]


def test_what_the_audit_settled_stays_settled_and_no_file_is_deleted(serve, cli):
    Path("new/red/7.png").rename("new/blue/wrong.png")
    Path("new/red/8.png").rename("new/green/right.png")
    shutil.copy("new/blue/6.png", "new/blue/6 again.png")
    for name in ("green/6", "red/6"):
        Image.open(f"new/{name}.png").resize((96, 96), Image.Resampling.NEAREST).save(f"new/{name} large.png")
    before = {file: file.read_bytes() for file in Path("new").rglob("*.*")}
    changes = {"blue/6 again.png": None, "green/6 large.png": None, "blue/wrong.png": "red"}

    def use(tab):
        while cards := tab.cards():
            choices = [{"id": c["id"], "label": changes.get(c["name"], c["label"]), "seen": 0} for c in cards]
            tab.post("decide", decisions=choices)
        return tab.answers()

    assert serve(use, "audit", "new", "--review").items() > {**changes, "green/right.png": "green"}.items()
    assert before == {file: file.read_bytes() for file in Path("new").rglob("*.*")}
    assert serve(Tab.cards, "audit", "new", "audit-answers.csv", "--review") == []
    shutil.copy("audit-answers.csv", "new")  # as if the audit had run in that folder
    assert "count only if" in cli("audit", "new", *FAKES).out
    arguments = _parser().parse_args(["plan", "--data", "new", "--data", "audit-answers.csv", *FAKES])
    (entry,) = workflow_settings(arguments)[1].datasets
    dataset = prepare(entry, entry.path, Path("cache"))
    labels = {item.id: item.answer for item in (*dataset.pool, *dataset.queries)}
    assert len(labels) == 37 and {name: labels.get(name) for name in changes} == changes
    Path("new/blue/6 again.png").unlink()
    Path("new").rename("moved")
    found = json.loads(cli("audit", "moved", "audit-answers.csv", "--json", *FAKES).out)
    assert found["near_copies"] == found["suspect_labels"] == found["outliers"] == []
    cli("label", "photos", "--data", "moved", "--data", "audit-answers.csv", "--summary", "summary.json", *FAKES)
    classes = json.loads(Path("summary.json").read_text())["classes"]
    assert {label: about["examples"] for label, about in classes.items()} == {"red": 12, "green": 13, "blue": 12}
    Path("audit-answers.csv").write_text(Path("audit-answers.csv").read_text().replace(",drop,", ",delete,"))
    assert "'delete' is no decision" in cli("audit", "moved", "audit-answers.csv", *FAKES, status=1).err


def test_only_the_page_s_own_requests_for_listed_images_are_served(serve):
    def use(tab):
        card = tab.card()
        picture, decision = f"/pictures/large/{card['picture']}", {"id": card["id"], "label": "red", "seen": 0}

        def statuses(query="?token=secret", **headers):
            replies = [tab.client.get(path + query, headers=headers) for path in ("/", picture)]
            replies.append(tab.client.post(f"/decide{query}", json={"decisions": [decision]}, headers=headers))
            return {reply.status_code for reply in replies}

        assert [statuses(query) for query in ("", "?token=", "?token=secre", "?token=s%C3%A9cret")] == [{403}] * 4
        origins = ("https://example.com", "null", "http://localhost:81", "http://localhost.example.com")
        assert [statuses(Origin=origin) for origin in origins] == [{403}] * 4
        hosts = ("example.com", "localhost.example.com", "127.0.0.1.example.com:80", "sub.localhost")
        assert [statuses(Host=host, Origin=f"http://{host}") for host in hosts] == [{400}] * 4
        assert tab.answers() == {}
        for name in (card["name"], "../labels-answers.journal", "..%2Flabels-answers.journal", "0" * 32):
            for path in (f"/pictures/large/{name}", f"/static/{name}", f"/{name}"):
                assert tab.client.get(f"{path}?token=secret").status_code == 404
        for bad in ({"id": "photos/red/0.png"}, {"label": " "}, {"label": 1}, {"label": "a" * 20_001}):
            tab.post("decide", 400, decisions=[decision | bad])
        for host in ("localhost:9000", "127.0.0.1:9000"):  # the near end of an SSH tunnel
            assert statuses(Host=host, Origin=f"http://{host}") == {200}
        assert Image.open(io.BytesIO(tab.client.get(f"{picture}?token=secret").data)).size == (32, 32)

    serve(use)


@pytest.mark.parametrize("line", ["garbage", '{"decisions": 1}', '{"undoes": 9}'])
def test_a_damaged_journal_is_named_and_left_alone(serve, cli, line):
    serve(lambda tab: tab.answer(1))
    journal = Path("labels-answers.journal")
    journal.write_text(damaged := f"{journal.read_text()}{line}\n")
    assert "line 3, is damaged" in cli("review", "new", *CLASSES, *FAKES, status=1).err
    assert journal.read_text() == damaged


def test_a_port_in_use_and_a_second_review_are_named(serve, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        printed = cli("review", "new", *CLASSES, "--port", taken.getsockname()[1], *FAKES, status=1)
    assert "another --port" in printed.err
    audit = ["audit", "photos", "--review"]
    assert "Another circles" in serve(lambda tab: cli(*audit, *FAKES, status=1).err, *audit)
