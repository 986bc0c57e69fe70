import tomllib
from pathlib import Path

import pytest
import yaml
from support import REPOSITORY

from circles import CirclesError
from circles.config.load import load
from circles.config.schema import Config
from circles.experiments.plan import plan_experiments
from circles.experiments.published import published_rows

PAPER = REPOSITORY / "workflow/configs/paper.yaml"


def loaded(text, encoding="utf-8"):
    Path("sub").mkdir(exist_ok=True)
    Path("sub/mine.yaml").write_text(text, encoding)
    return load([Path("sub/mine.yaml")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shot: 4", "unknown key 'shot'. Did you mean 'shots'"),
        ("methods: [rices, cirlces]", "Did you mean 'circles'"),
        ("methods: [rices+no-image]", "Did you mean 'no-images'"),
        ("methods: [{name: a, method: rices, settings: {shtos: 1}}]", "Did you mean 'shots'"),
        ("methods: [{method: rices, function: 'fakes:last_rows'}]", "but not both"),
        ("methods: [knn+no-images]", "shows no examples"),
        ("methods: [{name: rices+no-images, settings: {example_images: true}}]", r"undo its '\+no-images'"),
        ("experiments: {mine: {vary: {shots: [1]}, layout: budget}}", "layout of a grid"),
        ("datasets: [flower]", "Did you mean 'flowers'"),
        ("datasets: [{name: cub, rot: x}]", "Did you mean 'root'"),
        ("datasets: [cub, cub]", "2 entries are called 'cub'"),
        ("models: [gemma-4b]", "Did you mean 'gemma3-4b'"),
        ("models: [{name: gemma3-4b, backend: vlm}]", "Did you mean 'vllm'"),
        ("models: [{name: m, model: m, backend: openai}]", "base_url"),
        ("models: [{name: m, backend: 'nowhere:Model'}]", "no module 'nowhere'"),
        ("encoder: siglip", "Did you mean 'siglip-base'"),
        ("shots: 0", "shots: .*greater than or equal to 1"),
        ("shots: yes", "give a number"),
        ("shots: 2\nshots: 3", "line 2: 'shots' is set twice"),
        ("counterfactual_shots: 9", r"\(9\) can't exceed shots \(8\)"),
        ("scoring: papr", "'standard' or 'paper'"),
        ("version: 2", "version"),
        ("experiments: {scarcty: {removed: [0]}}", "Did you mean 'scarcity'"),
        ("experiments: {table2: {removed: [0]}}", "`removed` does not apply"),
        ("experiments: {mine: {vary: {shot: [1]}}}", "Did you mean 'shots'"),
        ("experiments: {'a b': {vary: {shots: [1]}}}", "can't name a grid"),
        ("report: {include: [tabel1]}", "Did you mean 'table1'"),
        ("experiments: {table3: {datasets: [{name: drawn-birds, root: x}]}}", "Two data sets are called 'drawn-birds'"),
        ("experiments: {table3: {datasets: []}}", "at least 1 item"),
        ("experiments: {table3: {methods: [rices, {method: rices, settings: {shots: 2}}]}}", "both be labelled"),
        ("experiments: {figure3: {datasets: [cub, flowers]}}", "one model on one data set"),
        ("shots: [", "mine.yaml, line 1"),
        ("shots: &a [*a]", "more than 100,000 values"),
        pytest.param("#" * 2**21, "the limit is 1,048,576", id="huge"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(text, message):
    with pytest.raises(CirclesError, match=message):
        plan_experiments(loaded(text))["table1"].artifact()


def test_a_file_replaces_whole_keys_and_its_paths_start_from_its_folder(tmp_path):
    config = loaded("datasets: [{name: 007, path: ../fotos é}, data\\x.csv]\nexperiments: {}\nshots: 010", "utf-16")
    assert [(entry.name, entry.path) for entry in config.datasets] == [
        ("007", tmp_path / "fotos é"),
        ("x.csv", tmp_path / "sub/data/x.csv"),
    ]
    assert (config.experiments, config.shots, config.models[0].name) == ({}, 10, "smolvlm-256m")


def test_an_experiment_names_a_top_level_data_set_even_if_a_folder_has_that_name():
    Path("sub/photos").mkdir(parents=True)
    config = loaded("datasets: [{path: photos, holdout: 0.5}]\nexperiments: {scarcity: {datasets: [photos]}}")
    assert plan_experiments(config)["figure4"].rows[0].cells[0].dataset.holdout == 0.5


def test_local_weights_and_code_may_move():
    def planned(folder, code="def pick(): ..."):
        Path(folder, "model").mkdir(parents=True)
        Path(folder, "mine.py").write_text(code)
        return places(models=[f"./{folder}/model"], methods=[{"name": "mine", "function": f"{folder}/mine.py:pick"}])

    assert planned("here") == planned("there") != planned("edited", "def pick(): return 1")


def test_a_hugging_face_id_needs_no_preset():
    (model,) = loaded("models: [someone/Some-VLM]").models
    assert (model.name, model.model, model.backend, model.prompts) == (
        "Some-VLM",
        "someone/Some-VLM",
        "transformers",
        "full",
    )


def places(**settings):
    experiment = plan_experiments(load([], settings))["table1"]
    return {artifact.place for artifact in experiment.artifact().lineage() if artifact.stage.name != "experiments"}


def test_only_what_can_change_a_result_is_hashed():
    here = places(datasets=["cub"], models=["gemma3-4b"])
    assert here == places(
        datasets=[{"name": "cub", "root": "/elsewhere"}], models=[{"name": "gemma3-4b", "gpus": 4}], shards=3
    )

    def stages(**changes):
        return {
            place.partition("/")[0]
            for place in places(**{"datasets": ["cub"], "models": ["gemma3-4b"]} | changes) - here
        }

    assert stages(scoring="paper") == {"metrics"}
    assert stages(temperature=1) == {"predictions", "metrics"}
    assert stages(shots=4) == stages(removed=0.5) == {"retrieval", "predictions", "metrics"}
    assert "weights" in stages(models=[{"name": "gemma3-4b", "dtype": "float32"}])


def test_the_paper_s_config_sets_every_key_and_has_96_main_cells():
    assert set(Config.model_fields) - set(yaml.safe_load(PAPER.read_text())) == {"cache_dir", "data_dir"}
    assert len(plan_experiments(load([PAPER]))["table1"].artifact().inputs) == 96


def test_every_published_value_has_a_planned_cell(assets):
    from support import read_csv

    ours = sorted(
        (
            source,
            row.labels.dataset,
            row.labels.model,
            row.labels.method.partition("+")[0],
            metric,
            float(value),
        )
        for source, row, values in published_rows()
        for metric, value in values.items()
    )
    columns = ("source", "dataset", "model", "method", "metric")
    assert ours == sorted(
        (*(row[key] for key in columns), float(row["value"])) for row in read_csv(assets / "reference/published.csv")
    )


def test_equal_published_values_are_one_cell():
    cells = {}
    for _, row, values in published_rows():
        for metric, value in values.items():
            assert cells.setdefault((tuple(cell.metrics.key for cell in row.cells), metric), value) == value
    main = [
        (source, row.cells[0].metrics.key) for source, row, values in published_rows() if values.get("acc") == 71.97
    ]
    assert len(main) == 7 and len({key for _, key in main}) == 1


def test_the_conda_environment_lists_the_package_s_dependencies():
    needed = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = yaml.safe_load((REPOSITORY / "envs/circles.yaml").read_text())["dependencies"][-1]["pip"]
    assert listed == [name for name in needed if not name.startswith("snakemake")]


def test_the_manual_has_every_key():
    from circles.config import schema, settings
    from circles.datasets.entry import DatasetEntry
    from circles.models import entries

    manual = "".join(page.read_text() for page in (REPOSITORY / "docs").glob("*.md"))
    kinds = (
        Config,
        DatasetEntry,
        entries.ModelEntry,
        entries.EncoderEntry,
        settings.MethodEntry,
        schema.ExperimentEntry,
    )
    assert [key for kind in kinds for key in kind.model_fields if f"`{key}`" not in manual] == []


def test_a_model_that_is_no_preset_is_asked_for_its_checkpoint():
    from circles.models.entries import ModelEntry

    with pytest.raises(ValueError, match=r"unknown model preset(?s:.*)add `model:`"):
        ModelEntry.model_validate({"name": "mine", "backend": "vllm"})
