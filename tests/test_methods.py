"""The baselines, controls and methods beyond the paper."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import Project, hard_photos, photos, read_jsonl

from circles import CirclesError
from circles.methods.declare import built_in
from circles.methods.items import Features, Items


def write_table(folder, relabel):
    """The queries get other labels, and move to folders of those names, because a path may spell out its label."""
    shutil.rmtree(folder / "queries", ignore_errors=True)
    lines = [f"{file.relative_to(folder)},{file.parent.name},train" for file in sorted(folder.glob("photos/train/*/*"))]
    for number, file in enumerate(sorted(folder.glob("photos/test/*/*"))):
        label = relabel.get(file.parent.name, file.parent.name)
        copy = folder / "queries" / label / f"{number:02}.png"
        copy.parent.mkdir(parents=True, exist_ok=True)
        lines.append(f"{Path(shutil.copy(file, copy)).relative_to(folder)},{label},test")
    (folder / "labels.csv").write_text("\n".join(["image,label,split", *lines]))


def test_no_method_sees_a_query_s_label(tmp_path):
    photos(tmp_path / "photos", train=8, test=4, noise=150)
    methods = [
        *(name for name, method in built_in().items() if not method.oracle),
        "circles+no-images",
        "rices+shuffled-labels",
        {"name": "mine", "function": "fakes:last_rows"},
    ]
    project = Project(
        tmp_path,
        datasets=["labels.csv"],
        methods=methods,
        contrast_classes=2,
        cascade_share=0.4,
        cascade_method="circles",
    )

    def answers(relabel):
        write_table(tmp_path, relabel)
        calls = project.compute()
        found = {row["method"]: read_jsonl(tmp_path / row["predictions"]) for row in project.rows()}
        return (
            calls,
            project.table(),
            {
                method: sorted(
                    (
                        record | {"id": Path(record["id"]).name, "references": None, "correct": None}
                        for record in records
                    ),
                    key=lambda record: record["id"],
                )
                for method, records in found.items()
            },
        )

    _, table, honest = answers({})
    calls, other_table, relabelled = answers({"red": "green", "green": "blue", "blue": "purple"})
    assert len(honest) == len(methods) and relabelled == honest and other_table != table and calls == {}

    assert [example["id"] for example in honest["mine"][0]["examples"]] == [
        f"photos/train/red/{number}.png" for number in range(4, 8)
    ]
    assert {row["method"] for row in project.rows() if row["model"] == "no-vlm"} == {
        "majority",
        "clip-zero-shot",
        "knn",
        "linear-probe",
        "discriminant",
    }
    assert {record["deferred"] for record in honest["cascade"]} == {True, False}
    for cascade, by_probe, by_vlm, contrast in zip(
        *(honest[name] for name in ("cascade", "linear-probe", "circles", "contrast")), strict=True
    ):
        source = by_vlm if by_probe["sureness"] < 0.4 else by_probe
        assert [cascade[key] for key in ("prediction", "prompt_tokens")] == [
            source[key] for key in ("prediction", "prompt_tokens")
        ]
        assert contrast["options"] == sorted(by_probe["ranking"][:2])
        assert [example["id"].split("/")[2] for example in contrast["examples"]] == contrast["options"] * 2


def test_baselines_need_no_vlm_and_say_where_they_do_not_apply(tmp_path, drawn):
    project = Project(
        tmp_path, datasets=["drawn-birds-vqa"], data_dir=drawn, models=[], methods=["knn", "linear-probe"]
    )
    assert "load-model" not in project.compute()
    knn, linear = project.rows("table1")
    assert float(knn["drawn-birds-vqa_em"]) > 40 and (linear["drawn-birds-vqa_em"], linear["average_em"]) == ("", "")
    assert "closed set of classes" in linear["note"]


def test_no_model_job_is_started_for_a_method_that_can_not_apply(tmp_path, drawn):
    project = Project(tmp_path, datasets=["drawn-birds-vqa"], data_dir=drawn, methods=["contrast", "cascade"], limit=2)
    project.run("--dry-run")
    assert "rule predictions_merge:" in project.output and "kind=predictions" not in project.output
    project.compute()
    assert ["closed set of classes" in row["note"] for row in project.rows("table1")] == [True, True]


@pytest.mark.parametrize("method", ["majority", "clip-zero-shot", "knn", "linear-probe", "cascade"])
def test_an_answer_is_one_of_the_choices(answerer, method):
    photos(Path("photos"))
    asked = answerer(method=method)
    assert [asked.ask("photos/test/red/6.png", choices=[only]).text for only in ("green", "blue")] == ["green", "blue"]


def test_baselines_on_worked_vectors():
    def at(*degrees):
        return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1, dtype=np.float32)

    # One example of b lies among those of a, so a single neighbour does worse on the pool than three.
    angles, labels = (0, 10, 21, 33, 15, 80, 90, 100, 110), "aaaabbbbb"
    features = Features(image=at(*angles), labels=list(labels), class_vectors=at(90, 20))
    pool = Items(
        list("123456789"),
        features,
        questions=[""] * 9,
        options=[()] * 9,
        classes=["a", "b"],
        trusted=[True] * 9,
        groups=list("123456789"),
    )

    def answer(method):
        query = Items(["q"], Features(image=at(15), aligned=at(15)), options=[()])
        return built_in()[method].fit(pool).predict(query)[0]

    assert answer("majority") == "b"
    assert (answer("knn").prediction, len(answer("knn").examples)) == ("a", 3)
    assert answer("linear-probe").ranking == ["a", "b"]
    assert answer("clip-zero-shot").prediction == "b"


def test_the_cascade_defers_about_the_share_asked_for_and_the_probe_s_worst_answers(tmp_path):
    hard_photos(tmp_path / "photos", train=60, test=100)
    cascades = [
        {"name": f"to-{share}", "method": "cascade", "settings": {"cascade_share": share}} for share in (0.2, 0.5)
    ]
    project = Project(tmp_path, datasets=["photos/"], methods=["linear-probe", *cascades], shots=1)
    project.compute()
    right = np.array([record["correct"] for record in project.predictions("linear-probe")])
    for share in (0.2, 0.5):
        deferred = np.array([record["prompt_tokens"] > 0 for record in project.predictions(f"to-{share}")])
        assert deferred.mean() == pytest.approx(share, abs=0.08)
        assert right[deferred].mean() < right[~deferred].mean() - 0.15


def test_a_selection_function_s_mistake_is_named(answerer):
    photos(Path("photos"))
    with pytest.raises(CirclesError, match=r"fakes:out_of_range must return.*from 0 to 17"):
        answerer(method={"name": "mine", "function": "fakes:out_of_range"}).ask("photos/test/red/6.png")
