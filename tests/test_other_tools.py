"""What Label Studio, VLMEvalKit, FiftyOne and Roboflow write is read as they mean it, or stops."""

import base64
import json
from pathlib import Path

import pytest
from exports import put, sheet
from support import photo, prepared

from circles import CirclesError


def read(path, **entry):
    dataset = prepared({"path": path, "holdout": 0, **entry})
    assert dataset.problems == []
    return dataset, {item.id: item.references for item in dataset.pool + dataset.queries}


def kinds(findings):
    return [finding.kind for finding in findings]


def address(number):
    photo(Path(f"d/new/{number}.png"), seed=number)
    return f"/data/local-files/?d=new/{number}.png"


def studio_json(control, kind, key, tasks, data=lambda number: {"image": address(number)}):
    def annotation(value):
        return {"result": [{"from_name": control, "to_name": "image", "type": kind, "value": {key: [value]}}]}

    records = [
        {"id": number, "data": data(number), "annotations": list(map(annotation, values))}
        for number, values in enumerate(tasks, 1)
    ]
    put(Path("d/export.json"), records)
    return "d/export.json"


def studio_flat(suffix, control, tasks, data=lambda number: {"image": address(number)}):
    records = [
        {"annotation_id": 10 * number + index, "annotator": index, "id": number, **data(number), control: value}
        for number, values in enumerate(tasks, 1)
        for index, value in enumerate(values or [""])
    ]
    file = Path(f"d/export.{suffix}")
    put(file, records) if suffix == "json" else sheet(file, records[0], [record.values() for record in records])
    return str(file)


def test_an_imported_label_never_passes_for_an_annotation():
    def data(number):
        return {"image": address(number), "label": "old"}

    tasks = [["cat"], ["dog"], []]
    assert list(read(studio_json("label", "choices", "choices", tasks, data))[1].values()) == [("cat",), ("dog",), ()]
    with pytest.raises(CirclesError, match="label, choice could each be the label"):
        read(file := studio_flat("csv", "choice", tasks, data))
    assert read(file, columns={"label": "choice"})[0].classes == ["cat", "dog"]


def test_branches_of_a_taxonomy_that_end_alike_stay_apart():
    tasks = [[["cat", "other"]], [["dog", "other"]], [["dog", "pug"]]]
    assert read(studio_json("kind", "taxonomy", "taxonomy", tasks))[0].classes == ["cat/other", "dog/other", "pug"]


def test_captions_are_open_answers_without_a_question_too():
    assert read(studio_json("caption", "textarea", "text", [["A cat."], ["A dog."]]))[0].task == "open"


def test_vlmevalkit_s_open_questions_may_stand_among_multiple_choice():
    images = [base64.b64encode(photo(Path("1.png"), seed=seed).read_bytes()).decode() for seed in range(2)]
    rows = [f"0\t{images[0]}\tWhich?\tcat\tdog\tB", f"1\t{images[1]}\tHow many?\t\t\t12"]
    Path("bench.tsv").write_text("\n".join(["index\timage\tquestion\tA\tB\tanswer", *rows]))
    assert list(read("bench.tsv")[1].values()) == [("dog",), ("12",)]


def test_the_choice_for_a_box_is_no_label_of_the_image():
    value = json.dumps([{"x": 1, "y": 2, "choices": ["cat"]}, {"x": 5, "y": 2, "choices": ["dog"]}])
    with pytest.raises(CirclesError, match="regions"):
        read(studio_flat("csv", "choice", [[value]]))


@pytest.mark.parametrize("given", ["d/", "d/samples.json"])
def test_fiftyone_s_own_format_is_a_stop_that_names_the_export_to_use(given):
    label = {"_cls": "Classification", "label": "cat"}
    photo(Path("d/data/1.png"))
    put(Path("d/metadata.json"), {"name": "pets", "media_type": "image", "sample_fields": [{"name": "filepath"}]})
    put(Path("d/samples.json"), {"samples": [{"filepath": "data/1.png", "tags": [], "ground_truth": label}]})
    with pytest.raises(CirclesError, match="FiftyOneImageClassificationDataset"):
        read(given)


def test_rows_of_zeros_may_be_a_class_of_their_own():
    rows = [(photo(Path(f"{index}.png"), seed=index), int(index == 0), int(index == 1)) for index in range(3)]
    sheet(Path("t.csv"), ["image", "dent", "scratch"], rows)
    assert kinds(prepared({"path": "t.csv", "holdout": 0}).stops) == ["rows-without-class"]
    assert read("t.csv", accept=["rows-without-class"])[1]["2.png"] == ()
