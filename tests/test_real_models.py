import os

import pytest
from support import Project


@pytest.mark.real_models
def test_the_first_look_of_the_readme(tmp_path):
    project = Project(tmp_path, datasets=[])
    (tmp_path / "settings.yaml").write_text("version: 1")
    project.environment = dict(os.environ)
    project.run("results/table1.csv", "--config", "limit=4")
    assert [row["method"] for row in project.rows("table1")] == [
        "none",
        "random",
        "rices",
        "muier",
        "mmices",
        "circles",
    ]
    records = project.predictions("circles")
    assert len(records) == 4 and not any(record["fallback"] for record in records)
    assert all(
        record["captions"][0]["new_value"] in record["captions"][0]["caption"] and record["prompt_tokens"] > 9 * 64
        for record in records
    )
    assert max(float(row["drawn-birds-vqa_em"]) for row in project.rows("table1")) > 0
