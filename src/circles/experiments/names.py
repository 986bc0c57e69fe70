"""Display names: Markdown, LaTeX, figures and the report show these in place of the names in the CSV files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from circles.pipeline.stages.experiments import ListedRow

_NO_VALUE = object()
ORACLE = "oracle, upper bound"
ORACLE_MARK = f" ({ORACLE})"
DEFAULTS = {
    "none": "None",
    "random": "Random",
    "rices": "RICES",
    "muier": "MUIER",
    "mmices": "MMICES",
    "mmices-original": "MMICES (original)",
    "circles": "CIRCLES",
    "circles-sweep": "CIRCLES-sweep",
    "circles-shift": "CIRCLES-shift",
    "dpp": "DPP",
    "mdl": "MDL",
    "rices+attribute-text": "RICES with the attributes as text",
    "rices+half-budget": "RICES at half the budget",
    "no-vlm": "No VLM",
    "smolvlm-256m": "SmolVLM-256M",
    "gemma3-4b": "Gemma3-4B",
    "gemma3-12b": "Gemma3-12B",
    "gemma3-27b": "Gemma3-27B",
    "qwen2.5-vl-3b": "Qwen2.5-VL-3B",
    "qwen2.5-vl-7b": "Qwen2.5-VL-7B",
    "cub": "CUB",
    "flowers": "Flowers",
    "okvqa": "OK-VQA",
    "vizwiz": "VizWiz",
    "scienceqa": "ScienceQA",
    "acc": "Acc",
    "em": "EM",
    "f1": "F1",
    "tokens": "Tokens",
    "gain": "Gain",
    "worst_group": "Worst group",
    "precision": "Precision",
    "coverage": "Coverage",
    "reciprocal_rank": "1/rank",
    "variety": "Variety",
    "rices_overlap": "In RICES",
    "vote": "Vote",
    "ridge": "Ridge",
    "vote_worst_group": "Vote, worst group",
    "ridge_worst_group": "Ridge, worst group",
    "has_other_value": "Other value",
    "has_new_value": "New value",
    "keeps_others": "Rest kept",
    "exact_counterfactual": "Exact",
    "prompt_wording": "Wording",
    "shortcut_strength": "Strength of the shortcut",
    "ir": "#IR",
    "cir": "#CIR",
    "question_similarity=true": "w/",
    "question_similarity=false": "w/o",
    "attribute_source=model": "LLM",
    "attribute_source=oracle": "Dataset",
    "captions=osrcir": "OSrCIR",
    "captions=cirevl": "CIReVL",
    "similarity=image": "image-image",
    "similarity=image+image-text": "image-image + image-text",
    "similarity=image+text-text": "image-image + text-text",
}


Varied = Mapping[str, Any]
# In these experiments, the paper gives each row one name in place of its method and settings.
ROW_NAMES: dict[str, Callable[["Names", str, Varied], str]] = {
    "table4": lambda shown, method, varied: shown(method) + "*" * (varied["votes"] > 1),
    "table7": lambda _, method, __: {"rices": "IR", "circles": "IR + CIR"}.get(method, "IR + Attr"),
    "table9": lambda _, __, varied: (
        "IR + CIR" if varied["ir"] and varied["cir"] else "IR only" if varied["ir"] else "CIR only"
    ),
}


@dataclass(frozen=True)
class Names:
    overrides: Mapping[str, str] = field(default_factory=dict)  # the config's `display_names`
    experiment: str = ""
    methods: Sequence[str] = ()  # the config's methods beyond the paper's, in the order that gives them their styles
    rows: Sequence[ListedRow] = ()  # of the experiment. No `overrides` can remove the mark of an oracle among them

    def __call__(self, name: str, value: object = _NO_VALUE) -> str:
        """The display name of a method, model, data set, metric or setting, or of a setting's `value`."""
        known = DEFAULTS | dict(self.overrides)
        if value is not _NO_VALUE:
            text = as_in_yaml(value)
            return known.get(f"{name}={text}") or self.overrides.get(text, text)
        base, plus, control = name.partition("+")
        return (known.get(name) or known.get(base, base) + plus + control) + self.mark(name)

    def mark(self, method: str) -> str:
        """The mark of a method that is an oracle in all its rows."""
        return ORACLE_MARK * (method in self._always_oracles)

    @cached_property
    def _always_oracles(self) -> set[str]:
        return {row.method for row in self.rows} - {row.method for row in self.rows if not row.is_oracle}

    @cached_property
    def _oracles(self) -> list[ListedRow]:
        return [row for row in self.rows if row.is_oracle]

    def is_oracle(self, method: str, varied: Varied) -> bool:
        """`varied` may have further keys, and may have its values as text, like a row of a CSV file."""
        return any(
            row.method == method and all(_is_same(varied.get(key), value) for key, value in row.varied.items())
            for row in self._oracles
        )

    def marked(self, text: str, method: str, varied: Varied) -> str:
        """A text that names this row, with the mark of an oracle if the row is one."""
        return text + ORACLE_MARK * (ORACLE_MARK not in text and self.is_oracle(method, varied))

    def cells(self, method: str, varied: Varied) -> list[str]:
        """The names of a row in a table: its method, and the value of each setting that varies."""
        return [self.marked(self(method), method, varied), *(self(key, value) for key, value in varied.items())]

    def heading(self, key: str) -> str:
        """The heading of a column that names the rows."""
        return self.overrides.get(key) or DEFAULTS.get(key) or key.replace("_", " ").capitalize()

    @property
    def has_row_names(self) -> bool:
        return self.experiment in ROW_NAMES

    def row(self, method: str, varied: Varied) -> str:
        if not self.has_row_names:
            return self.spelled_out(method, varied)
        name = ROW_NAMES[self.experiment](self, method, varied)
        return self.marked(self.overrides.get(name, name), method, varied)

    def spelled_out(self, method: str, varied: Varied) -> str:
        settings = ", ".join(f"{self(key).replace('_', ' ')} {self(key, value)}" for key, value in varied.items())
        return self.marked(f"{self(method)} ({settings})" if varied else self(method), method, varied)


def _is_same(given: object, value: object) -> bool:
    return given == value or as_in_yaml(given) == as_in_yaml(value)


def as_in_yaml(value: object) -> str:
    """Spells a value as YAML does, whether it comes from a spec or, as text, from a CSV file."""
    return {"True": "true", "False": "false", "None": "null", "": "null"}.get(str(value), str(value))
