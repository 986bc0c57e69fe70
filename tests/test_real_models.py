import os

import pytest
from support import Project


@pytest.mark.real_models
def test_a_small_part_of_the_demo(tmp_path):
    project = Project(tmp_path, datasets=[])
    (tmp_path / "settings.yaml").write_text("{methods: [rices, circles], limit: 2, shots: 2}")
    project.environment = dict(os.environ)
    project.run("results/table1.csv")
    rices, _ = project.rows("table1")
    assert float(rices["drawn-birds_acc"]) > 0 and float(rices["drawn-birds-vqa_em"]) > 0
    records = project.predictions("circles")
    assert len(records) == 2 and not any(record["fallback"] for record in records)
    assert all(
        record["captions"][0]["new_value"] in record["captions"][0]["caption"] and record["prompt_tokens"] > 3 * 64
        for record in records
    )
