"""The field's baselines against computations by hand, selections from a file, and the tools of a user's method."""

import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
from support import COLOURS, MODEL, REPOSITORY, Project, photo, photos, read_jsonl

import circles
from circles import CirclesError, Reply
from circles.config.load import load
from circles.experiments.plan import plan_experiments
from circles.methods.declare import built_in, of_kind
from circles.methods.items import Features, Items
from circles.methods.kinds import Selector
from circles.selectors.baselines import mdl

LABELS = ["blue", "green", "red"]
BIAS = np.array([0.90, 0.06, 0.04])
QUERY = "photos/test/red/6.png"
SCORER = {"name": "counter", "backend": "test_baselines:Counter"}


def chances(shown, seen=None):
    """What `Counter` believes: its bias, times one more than each label's count, and thrice for the colour it sees."""
    weights = BIAS * [(1 + shown.count(label)) * (3 if label == seen else 1) for label in LABELS]
    return weights / weights.sum()


class Counter:
    gives = {"scores"}

    def generate(self, requests):
        for position, request in enumerate(requests):
            text = "".join(part for part in request.parts if isinstance(part, str))
            colour = np.asarray(request.pictures[-1].load(), float).mean(axis=(0, 1))
            seen = LABELS[2 - colour.argmax()] if np.ptp(colour) else None
            shown = [line.removeprefix("Answer: ") for line in text.splitlines() if line.startswith("Answer: ")]
            believed = dict(zip(LABELS, np.log(chances(shown, seen) / 2), strict=True))
            scores = tuple(believed[choice] for choice in request.choices) if request.scored else ()
            yield position, Reply(request.choices[0] if request.choices else "color: red, blue", 10, 1, scores=scores)


def labels_in(record):
    return [example["label"] for example in record["examples"]]


def ids_in(record):
    return [example["id"] for example in record["examples"]]


def indexes(chosen):
    return [[example.index for example in examples] for examples in chosen]


@pytest.mark.parametrize("scale", [0.02, 0.1, 5])
def test_dpp_equals_a_greedy_search_over_determinants(scale):
    generator = np.random.default_rng(0)
    pool, queries = (circles.Vectors(generator.normal(0.5, 1, (count, 16))) for count in (130, 6))
    chosen = indexes(circles.select("dpp", pool, queries, shots=5, dpp_scale=scale))
    for image, rows in zip(queries.image, chosen, strict=True):
        cosines = pool.image.astype(float) @ image
        quality = np.exp((1 + cosines) / 2 / (2 * scale))
        kernel = np.outer(quality, quality) * (1 + pool.image.astype(float) @ pool.image.T) / 2
        picks = []
        for _ in range(5):
            sets = [[*picks, row] for row in np.argsort(-cosines)[:100] if row not in picks]
            picks = max(sets, key=lambda members: np.linalg.det(kernel[np.ix_(members, members)]))
        assert rows == sorted(picks, key=lambda row: -cosines[row])
    assert chosen != indexes(circles.select("rices", pool, queries, shots=5))


def test_dpp_takes_copies_last():
    pool, query = circles.Vectors([[1, 0], [1, 0], [1, 0], [0, 1]]), circles.Vectors([[1, 0.1]])
    assert indexes(circles.select("dpp", pool, query, shots=2, dpp_scale=0.001)) == [[0, 3]]
    assert indexes(circles.select("dpp", pool, query, shots=3)) == [[0, 1, 3]]


def test_similar_question_breaks_ties_by_the_image():
    images, query = [[0, 1], [1, 1], [1, 0], [1, 0.5]], circles.Vectors([[1, 0]], [[0, 1]])
    varied, alike = circles.Vectors(images, [[0, 1], [0, 1], [1, 1], [1, 2]]), circles.Vectors(images, [[1, 1]] * 4)
    assert indexes(circles.select("similar-question", varied, query, shots=3)) == [[1, 0, 3]]
    assert indexes(circles.select("similar-question", alike, query, shots=3)) == [[2, 3, 1]]


@pytest.mark.parametrize(
    ("scores", "surest"),
    [
        # The first has the likeliest label, but the second has the least entropy: 0.898, 0.693 and 1.030.
        ([{"a": 0.6, "b": 0.3, "c": 0.1}, {"a": 0.5, "b": 0.5, "c": 0}, {"a": 0.5, "b": 0.3, "c": 0.2}], 1),
        ([{"open": 0.01}, {}, {"answer": 0.4}], 2),
        ([{}, {}, {}], 0),
    ],
)
def test_mdl_takes_the_set_with_the_shortest_description(scores, surest):
    vectors, tried = circles.Vectors(np.random.default_rng(0).normal(size=(31, 8))).image, []
    pool = Items(list(map(str, range(30))), Features(image=vectors[:30]))
    query = Items(["q"], Features(image=vectors[30:]), keys=[("q",)])
    chosen = mdl(pool, query, shots=3, seed=0, mdl_sets=3, answer_scores=lambda trials: tried.extend(trials) or scores)
    sets, nearest = indexes(examples for _, examples in tried), np.argsort(-pool.image @ vectors[30]).tolist()
    assert indexes(chosen) == [sets[surest]] and sets[0] == nearest[:3] and len(set(map(tuple, sets))) == 3
    assert all(set(rows) <= set(nearest[:12]) and len(set(rows)) == 3 for rows in sets)


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored")
    photos(folder / "photos", train=2, test=2, noise=30)
    methods = ["mdl", "mdl+no-images", "same-class", "rices"]
    methods += [
        {"name": f"{base}-calibrated", "method": base, "settings": {"answers": "calibrated"}}
        for base in ("random", "none")
    ]
    project = Project(folder, datasets=["photos/"], models=[SCORER], methods=methods, shots=3, mdl_sets=120)
    project.set(answers="likelihood").compute()
    return project


def test_mdl_with_the_real_prompt_equals_a_search_by_hand(scored):
    """So many sets are drawn that they include every choice of labels."""
    pool = LABELS * 2
    possible = {tuple(sorted([pool[i], pool[j], pool[k]])) for i in range(6) for j in range(i) for k in range(j)}
    for record, control in zip(scored.predictions("mdl"), scored.predictions("mdl+no-images"), strict=True):
        entropies = {
            shown: -sum(chance * math.log(chance) for chance in chances(shown, record["references"][0]))
            for shown in possible
        }
        assert tuple(sorted(labels_in(record))) == min(entropies, key=entropies.get)
        assert ids_in(control) == ids_in(record) and record["selection_tokens"] == 120 * 11


def test_calibrated_scores_equal_a_division_by_hand(scored):
    for record in (*scored.predictions("random-calibrated"), *scored.predictions("none-calibrated")):
        (truth,), shown = record["references"], labels_in(record)
        ratios = chances(shown, truth) / chances(shown)
        assert record["scores"] == pytest.approx(dict(zip(LABELS, ratios / ratios.sum(), strict=True)), rel=1e-5)
        assert record["prediction"] == truth and record["prompt_tokens"] == 20
    assert {record["prediction"] for record in scored.predictions("rices")} == {"blue"}  # without calibration


def test_the_oracle_shows_only_the_query_s_class(scored):
    for record in scored.predictions("same-class"):
        assert labels_in(record) == record["references"] * 2


def test_what_needs_label_scores_says_so(project, answerer):
    project.set(methods=["rices", "mdl"]).compute()
    assert "needs label scores, which fake does not give" in (project.results / "table1.md").read_text()
    with pytest.raises(CirclesError, match="gives no label scores"):
        answerer(method="rices", answers="calibrated").ask(QUERY)
    with pytest.raises(CirclesError, match="same-class uses an oracle"):
        answerer(method="same-class")


def table_project(folder, order, **settings):
    """Twelve pool photos and six queries, whose labels come in the given order."""
    rows = ["id,image,label,split,shop,place,place_name,true_tint"]
    for number in range(18):
        photo(folder / f"{number}.png", COLOURS[number % 3], number, noise=120)
        source = number if number < 12 else order[number - 12]
        label, split = LABELS[2 - source % 3], "train" if number < 12 else "test"
        rows.append(
            f"{number},{number}.png,{label},{split},shop {number % 2},place {source % 3},site {source % 3},{label}"
        )
    (folder / "table.csv").write_text("\n".join(rows))
    dataset = {"path": "table.csv", "shortcut": "place", "columns": {"attributes": ["true_tint"]}}
    return Project(folder, datasets=[dataset], models=[SCORER], **settings)


def test_only_the_marked_oracles_select_by_the_queries_labels(tmp_path):
    methods = list(built_in())
    methods += [{"name": "told", "method": "circles-shift", "settings": {"attribute_source": "oracle"}}]
    selected, answers = [], []
    for name, order in (("true", range(6)), ("permuted", [1, 2, 3, 4, 5, 0])):
        project = table_project(tmp_path / name, order, methods=methods, prompts="short", cascade_share=0.9)
        project.set(models=[{"name": "seeing", "backend": "test_baselines:Seeing"}]).compute()
        rows = plan_experiments(load([project.folder / "settings.yaml"]))["table1"].rows
        names = [row.labels.method for row in rows]
        records = {name: project.predictions(name) for name in names}
        selected.append({name: list(map(ids_in, records[name])) for name in names})
        answers.append({name: [record["prediction"] for record in records[name]] for name in names})
    oracles = {row.labels.method for row in rows if row.cells[0].is_oracle}
    assert {name for name in names if selected[0][name] != selected[1][name]} == oracles == {"same-class", "told"}
    assert {name for name in names if answers[0][name] != answers[1][name]} <= oracles and len(names) == len(methods)
    assert all(any(selected[0][name]) for name, selector in of_kind(Selector).items() if selector.shows_examples)


class Seeing:
    """Its replies follow from the prompt, so that any trace of a label in it would show."""

    gives = {"scores"}

    def generate(self, requests):
        for position, request in enumerate(requests):
            chance = random.Random(request.key)
            scores = tuple(-chance.random() for _ in request.choices) if request.scored else ()
            yield position, Reply(chance.choice(request.choices or ["thing"]), 10, 1, scores=scores)


OWN = """
import circles
from circles.selectors.baselines import mdl as ours


@circles.method(calls="sets")
def copied(pool, queries, *, shots, seed, answer_scores, sets=5):
    return ours.function(pool, queries, shots=shots, seed=seed, answer_scores=answer_scores, mdl_sets=sets)


@circles.classifier
def scoring(pool, queries, *, label_scores):
    scores = label_scores([[picture, "Which?"] for picture in queries.pictures], pool.classes)
    return [circles.Verdict(max(its, key=its.get), its) for its in scores]


@circles.classifier
def reading(pool, queries, *, column=None):
    return [" ".join(pool.columns[column][:2] if column else pool.columns)] * len(queries)


@circles.classifier
def peeking(pool, queries):
    return queries.columns["shop"]


@circles.method
def misusing(pool, queries, *, answer_scores, trial):
    answer_scores([trial])
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return lambda name, **settings: {"name": name, "function": f"own.py:{name}", "settings": settings}


def test_a_user_s_method_has_the_same_tools(tmp_path, own):
    methods = ["mdl", own("copied"), own("scoring"), own("reading"), own("reading", column="shop") | {"name": "shop"}]
    project = table_project(tmp_path, range(6), methods=methods)
    project.compute()
    assert list(map(ids_in, project.predictions("copied"))) == list(map(ids_in, project.predictions("mdl")))
    first = project.predictions("scoring")[0]
    assert first["scores"] == pytest.approx(dict(zip(LABELS, chances([], "red"), strict=True)), rel=1e-5)
    assert [project.predictions(name)[0]["prediction"] for name in ("reading", "shop")] == ["shop", "shop 0 shop 1"]
    for row in plan_experiments(load([tmp_path / "settings.yaml"]))["table1"].rows[:2]:
        assert row.cells[0].selection.stage.calls(row.cells[0].selection) == 5


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("reading", {"column": "place"}, "offers shop. The shortcut and true attributes are kept"),
        ("reading", {"column": "true_tint"}, "offers shop"),
        ("peeking", {}, "only the pool has"),
        *(("misusing", {"trial": trial}, "list of pairs") for trial in ([0, 1], [0, [-1]], [6, [0]], [0, [0.5]])),
    ],
)
def test_what_a_user_s_method_may_not_do(tmp_path, own, name, settings, message):
    with pytest.raises(CirclesError, match=message):
        table_project(tmp_path, range(6), methods=[own(name, **settings)]).compute()


def test_a_trial_sends_the_very_prompt_that_the_answer_then_uses(tmp_path):
    rows = ["image,question,answer,split"]
    for number in range(9):
        photo(tmp_path / f"{number}.png", COLOURS[number % 3], number, noise=120)
        split = "train" if number < 7 else "test"
        rows += [f"{number}.png,{word}?,{word} {number},{split}" for word in ("Colour", "Shape")]
    (tmp_path / "qa.csv").write_text("\n".join(rows))
    model = {"name": "voter", "backend": "fakes:Scorer"}
    settings = {"answers": "likelihood", "one_per_image": True, "label_noise": 0.5, "order": "shuffled", "turns": True}
    project = Project(tmp_path, datasets=["qa.csv"], models=[model], methods=["mdl"], mdl_sets=1, **settings)
    assert project.compute()["answer"] == 4  # one for each query, since the answers find their trials in the cache


def test_the_manual_s_method_that_tries_its_examples(tmp_path):
    manual = (REPOSITORY / "docs/python.md").read_text()
    Path("pruned.py").write_text(manual.partition("# pruned.py\n")[2].partition("```")[0])
    project = table_project(tmp_path, range(6), methods=["rices", {"function": "pruned.py:pruned"}])
    project.compute()
    for pruned, nearest in zip(project.predictions("pruned"), project.predictions("rices"), strict=True):
        assert len(ids_in(pruned)) == 3 and set(ids_in(pruned)) < set(ids_in(nearest))


def write_selections(lines, name="theirs.jsonl", encoding="utf-8"):
    Path(name).write_text("\r\n".join(map(json.dumps, lines)) + "\r\n\r\n", encoding=encoding)


LISTED = [{"id": query, "examples": [query - 12, "7"]} for query in range(12, 18)]
THEIRS = {"name": "theirs", "selections": "theirs.jsonl"}


def test_selections_from_a_file_follow_its_content_and_need_it_no_longer_once_stored(tmp_path, cli):
    project = table_project(tmp_path, range(6), methods=["rices", THEIRS]).set(models=[MODEL])
    write_selections(LISTED, encoding="utf-16")
    project.compute()
    assert list(map(ids_in, project.predictions("theirs"))) == [[str(number), "7"] for number in range(6)]
    write_selections(read_jsonl(next(project.results.glob("retrieval/*rices*/retrieval.jsonl"))))
    assert project.run() == {} and "rule retrieval_from_file" in project.output
    assert list(map(ids_in, project.predictions("theirs"))) == list(map(ids_in, project.predictions("rices")))
    cli("export", "table1", "--configfile", "settings.yaml", "--out", "sent.zip")
    table = project.table()
    Path("theirs.jsonl").unlink()
    with pytest.raises(CirclesError, match=r"There is no file .*theirs.jsonl"):
        project.compute()
    assert project.set(stored_only=True).compute() == {} and project.table() == table


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (LISTED[1:], "no line for 1 of the 6 queries"),
        ([*LISTED, LISTED[0]], "line 7: the id '12' comes a second time"),
        ([LISTED], "line 1: expected one object a line"),
        ([{"id": 12, "examples": "7"}], "line 1: expected"),
        ([*LISTED[1:], {"id": 12, "examples": [12]}], "12, which is a query, for 12"),
        ([*LISTED[1:], {"id": 12, "examples": [0, 1, 2, 3, 4]}], "up to 5 examples for a query, but `shots` is 4"),
    ],
)
def test_a_faulty_file_of_selections_is_a_stop(tmp_path, lines, message):
    write_selections(lines)
    with pytest.raises(CirclesError, match=message):
        table_project(tmp_path, range(6), methods=[THEIRS]).compute()


def test_a_file_for_each_data_set_with_a_control_and_a_thinned_pool(tmp_path):
    entry = {"name": "theirs+shuffled-labels", "selections": "for-{dataset}.jsonl"}
    methods = [entry, entry | {"name": "thin", "settings": {"removed": 0.5}}]
    project = table_project(tmp_path, range(6), methods=methods)
    write_selections(LISTED, f"for-{load([tmp_path / 'settings.yaml']).datasets[0].name}.jsonl")
    project.compute()
    examples = [example for record in project.predictions(entry["name"]) for example in record["examples"]]
    assert any(example["shown"] != example["label"] for example in examples)
    assert "take out of the pool" in (project.results / "table1.md").read_text()
