"""The settings of one cell, and the methods. Any of these can vary within an experiment."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from circles.common.settings_model import Count, Fraction, Name, Strict, Whole, listed, no_booleans
from circles.datasets.entry import Order, Text
from circles.errors import unknown
from circles.methods.declare import built_in, of_kind
from circles.methods.kinds import Selector
from circles.models.entries import EncoderEntry
from circles.prompts.templates import WORDINGS

CONTROLS: dict[str, dict[str, Any]] = {
    "no-images": {"example_images": False},
    "shuffled-labels": {"shuffle_labels": True},
    "random-counterfactuals": {"random_counterfactuals": True},
    "shuffled-captions": {"shuffle_captions": True},
}
PLACEBOS = ("random-counterfactuals", "shuffled-captions")  # the controls for methods with counterfactual examples


def _selector_name(name: str) -> str:
    if name not in of_kind(Selector):
        raise ValueError(unknown("selector", name, of_kind(Selector)))
    return name


def _fields_of_methods() -> dict[str, Any]:
    """The top-level keys that built-in methods declare with `Setting`, as pydantic fields."""
    fields = {}
    for method in built_in().values():
        for key, annotation in method.settings.items():
            value_type, setting = get_args(annotation)
            checks: list[Any] = [Field(ge=setting.at_least, le=setting.at_most, lt=setting.below)]
            checks += [BeforeValidator(no_booleans)] if value_type in (int, float) else []
            checks += [AfterValidator(_selector_name)] if setting.names_a_selector else []
            assert key not in fields, f"two methods declare the setting {key}"
            fields[key] = Annotated[value_type, *checks], method.defaults[key]
    return fields


if TYPE_CHECKING:
    SettingsOfMethods = Strict
else:
    SettingsOfMethods = create_model("SettingsOfMethods", __base__=Strict, **_fields_of_methods())


class Settings(SettingsOfMethods):
    """The keys that stages or several kinds of method read. A method declares its own keys where it is defined."""

    encoder: EncoderEntry = Field(default="siglip-base", validate_default=True)
    image_encoders: Annotated[list[EncoderEntry], BeforeValidator(listed)] = []
    shots: Count = 8
    counterfactual_shots: Whole | None = None
    attributes: Count = 1
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.0
    prompts: Literal["full", "short"] | Path | dict[str, str] | None = None
    limit: Count | None = None
    seed: Whole = 0
    answers: Literal["constrained", "free", "likelihood", "calibrated"] = "constrained"
    scoring: Literal["standard", "paper"] = "standard"
    exif: Literal["apply", "ignore"] = "apply"
    bad_images: Literal["error", "skip"] = "error"

    removed: Fraction = 0.0
    captions: Literal["osrcir", "cirevl"] = "osrcir"
    attribute_source: Literal["model", "oracle"] = "model"
    attributes_as_text: bool = False
    votes: Count = 1
    repeat: Whole = 0
    one_per_image: bool = False
    example_images: bool = True
    shuffle_labels: bool = False
    random_counterfactuals: bool = False
    shuffle_captions: bool = False
    order: Order | None = None  # None leaves it to the data set's `order_for`
    turns: bool = False
    shortlist: Literal["examples"] | Count | None = None
    wording: Text | None = None
    prompt_wording: Annotated[Count, Field(le=WORDINGS)] = 1
    per_class: Count | None = None
    label_noise: Annotated[float, Field(ge=0, le=1)] = 0.0
    shortcut_strength: Annotated[float, BeforeValidator(no_booleans), Field(ge=0, le=1)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.counterfactuals > self.shots:
            raise ValueError(f"counterfactual_shots ({self.counterfactuals}) can't exceed shots ({self.shots}).")
        if self.votes > 1 and not self.temperature:
            raise ValueError("votes above 1 need a temperature above 0, or every vote is the same.")
        if len({entry.name for entry in (self.encoder, *self.image_encoders)}) <= len(self.image_encoders):
            raise ValueError(
                "image_encoders are added to `encoder`, so each needs a different name from it and from the others."
            )
        return self

    @property
    def counterfactuals(self) -> int:
        return self.shots // 2 if self.counterfactual_shots is None else self.counterfactual_shots

    def changed(self, changes: dict[str, Any]) -> "Settings":
        return Settings.model_validate({key: getattr(self, key) for key in Settings.model_fields} | changes)


class MethodEntry(Strict):
    """A method under a name of its own, with the settings that it overrides."""

    name: Name
    method: str | None = None
    function: Annotated[str, Field(pattern=r".+:\w+$")] | None = None
    selections: Path | None = None  # a file that lists each query's examples
    settings: dict[str, Any] = {}

    @classmethod
    def expand(cls, entry: Any) -> Any:
        entry = {"name": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, dict):
            return entry
        if entry.get("function"):
            return {"name": str(entry["function"]).rpartition(":")[2], **entry}
        if entry.get("selections"):
            return {"name": Path(str(entry["selections"])).stem, **entry}
        return {"name": entry.get("method"), **entry, "method": entry.get("method") or entry.get("name")}

    @model_validator(mode="after")
    def _known(self) -> Self:
        if self.function and self.method:
            raise ValueError("give `method` for one of ours or `function` for your own, but not both.")
        if self.selections and (self.function or self.method):
            raise ValueError("`selections` takes the place of `method` and `function`. Give only one of them.")
        if self.method and self.base not in built_in():
            raise ValueError(unknown("method", self.base, built_in()))
        for control in self.controls:
            if control not in CONTROLS:
                raise ValueError(unknown("control", control, CONTROLS))
        return self

    @property
    def base(self) -> str:
        return str(self.method).partition("+")[0]

    @property
    def controls(self) -> list[str]:
        """The controls in its `method`, and those that its `name` promises."""
        return [*str(self.method).split("+")[1:], *(word for word in self.name.split("+")[1:] if word in CONTROLS)]

    @property
    def changes(self) -> dict[str, Any]:
        return {key: value for control in self.controls for key, value in CONTROLS[control].items()} | self.settings
