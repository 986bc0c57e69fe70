"""The data sets, models and encoders that a name alone stands for."""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

from circles.errors import unknown


@cache
def presets() -> dict[str, dict[str, Any]]:
    known = dict(yaml.safe_load(Path(__file__).with_name("presets.yaml").read_text()))
    known["datasets"] |= yaml.safe_load((Path(__file__).parents[1] / "datasets/presets/presets.yaml").read_text())
    return known


def with_preset(kind: str, entry: dict[str, Any], stands_alone: bool) -> dict[str, Any]:
    """Fill an entry in from the preset that it names. An entry that `stands_alone` is complete without a preset."""
    known = presets()[kind]
    preset = entry.get("preset") or entry.get("name")
    if isinstance(preset, str) and preset in known:
        return {"name": preset, **known[preset], **entry, "preset": preset}
    if entry.get("preset") or (not stands_alone and isinstance(preset, str)):
        text = unknown(f"{kind[:-1].replace('dataset', 'data set')} preset", preset, known)
        may_be_a_path = kind == "datasets" and not entry.get("preset")
        raise ValueError(
            f"there is no folder or file '{preset:.100}' here, and it is an {text}" if may_be_a_path else text
        )
    return entry
