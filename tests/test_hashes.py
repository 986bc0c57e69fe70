"""Whatever can change a result changes a name, or is checked in another way."""

import pytest

from circles.config.load import load
from circles.config.schema import Config
from circles.config.settings import Settings
from circles.datasets.entry import DatasetEntry
from circles.experiments.plan import plan_experiments
from circles.methods.declare import built_in
from circles.models.entries import EncoderEntry, ModelEntry
from circles.pipeline.staleness import LIMITS

# Under these, every setting is in use.
BASE = {
    "datasets": ["cub"],
    "models": [{"name": "m", "model": "m", "backend": "openai", "base_url": "http://localhost:1"}],
    "methods": list(built_in()),
    "temperature": 0.5,
}
OTHER_VALUES = {
    "encoder": "vit-g-14",
    "image_encoders": ["dinov2-small"],
    "shots": 6,
    "counterfactual_shots": 1,
    "attributes": 2,
    "temperature": 1,
    "prompts": "short",
    "limit": 5,
    "seed": 1,
    "answers": "free",
    "scoring": "paper",
    "duplicates": "keep",
    "exif": "ignore",
    "bad_images": "skip",
    "removed": 0.5,
    "similarity": "image+text-text",
    "question_similarity": False,
    "captions": "cirevl",
    "attribute_source": "oracle",
    "attributes_as_text": True,
    "votes": 3,
    "repeat": 1,
    "one_per_image": True,
    "example_images": False,
    "shuffle_labels": True,
    "diversity": 0.1,
    "shift_weight": 3,
    "dpp_scale": 1,
    "mdl_sets": 2,
    "contrast_classes": 2,
    "cascade_share": 0.5,
    "cascade_method": "random",
    "order": "best-last",
    "turns": True,
    "prompt_wording": 2,
    "random_counterfactuals": True,
    "shuffle_captions": True,
    "shortcut_strength": 0.9,
    "shortlist": "examples",
    "wording": "What?",
    "per_class": 2,
    "label_noise": 0.1,
    "fused_method": "circles",
    "trial_calls": 5,
}


def cells(**changes):
    config = load([], BASE | changes)
    return {row.labels.method: row.cells[0] for row in plan_experiments(config)["table1"].rows}


def names(**changes):
    return {method: cell.metrics.key for method, cell in cells(**changes).items()}


def test_each_setting_changes_some_name():
    assert OTHER_VALUES.keys() == Settings.model_fields.keys(), "give the new setting another value here"
    before = names()
    assert len(set(before.values())) == len(before)
    assert [key for key, value in OTHER_VALUES.items() if names(**{key: value}) == before] == []


@pytest.mark.parametrize(("kind", "given"), [(DatasetEntry, {"path": "a"}), (ModelEntry, "a/b"), (EncoderEntry, "a/b")])
def test_a_field_that_is_added_to_an_entry_is_hashed_once_it_is_set(kind, given):
    class Longer(kind):
        added: int = 0

    plain = Longer.model_validate(given)
    assert plain.identity() == kind.model_validate(given).identity() != plain.model_copy(update={"added": 1}).identity()


# Each key that names no artifact, and why no stale result can come of that.
WHERE_OR_HOW_FAST = {"gpus", "billions", "batch_size", "feature_cache_gb", "gpu_memory", "root", "path", "mirror"}
WHERE_OR_HOW_FAST |= {"api_key_env", "concurrency", "timeout", "retries"}
ONLY_PLANNED_OR_SHOWN = {"annotated", "queries", "price", "max_cost", "gated", "preset", "kv_cache_kb"}
ONLY_FOR_LABELLING = {"image_side"}  # the image that it shrinks gets another key
HASHED_ELSEWHERE = {"prompts", "max_tokens", "constraints", "engine", "order_for"}  # see the tests below
CHECKED_AGAINST_THE_SERVER = {"base_url", "same_model", "sees_images"}
NO_CELL_READS = {"version", "shards", "job_hours", "preflight", "cache_dir", "data_dir", "stored_only"}
NAME_TABLES = {"datasets", "models", "methods", "seeds", "against", "experiments", "report", "display_names"}
NAME_TABLES |= {"figure_width", "style"}


def test_a_data_set_s_order_holds_only_for_the_models_that_it_names():
    def named(order_for, **settings):
        return names(datasets=[{"name": "drawn-birds", "order_for": order_for}], models=["smolvlm-256m"], **settings)

    suited = {"smolvlm-256m": "best-last"}
    assert named(suited) == named({}, order="best-last") != named({})
    assert named(suited, order="best-first") == named({"gemma3-4b": "best-last"}) == named({})


def test_every_unhashed_key_has_a_reason():
    reasons = WHERE_OR_HOW_FAST | ONLY_PLANNED_OR_SHOWN | HASHED_ELSEWHERE | CHECKED_AGAINST_THE_SERVER | set(LIMITS)
    reasons |= ONLY_FOR_LABELLING
    assert (ModelEntry.UNHASHED | EncoderEntry.UNHASHED | DatasetEntry.UNHASHED) - {"name"} - reasons == set()
    assert Config.model_fields.keys() - Settings.model_fields.keys() == NO_CELL_READS | NAME_TABLES | {"metric"}
    assert names(metric="fakes:note")["rices"] != names()["rices"]


@pytest.mark.parametrize("change", [{"prompts": "short"}, {"max_tokens": 99}, {"constraints": "none"}])
def test_a_model_s_key_that_shapes_its_requests_renames_its_cells(change):
    assert names(models=[BASE["models"][0] | change])["rices"] != names()["rices"]


def test_keys_of_the_engine_count_unless_they_are_harmless():
    def identity(**engine):
        return ModelEntry.model_validate({"name": "gemma3-4b", "engine": engine}).identity()

    assert identity() == identity(enforce_eager=True, max_num_seqs=4) != identity(quantization="fp8")
    assert identity(quantization="fp8") == identity(quantization="fp8", max_num_seqs=4) != identity(a_later_key=1)
