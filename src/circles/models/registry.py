"""What a back end declares, and how one is found by its name."""

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from circles import plugins
from circles.errors import unknown

if TYPE_CHECKING:
    from circles.models.usage import Budget

EVERYTHING = frozenset({"text", "scores", "turns"})


@dataclass(frozen=True)
class Loading:
    """What a back end is loaded with, besides its entry."""

    place: Path | None  # of the weights, if it has any
    cache: Path
    identity: object  # of the model, for caches of the back end's own
    max_images: int = 1  # per prompt
    budget: "Budget | None" = None


@dataclass(frozen=True)
class Backend:
    load: Callable[[Any, Loading], Any]
    weights: tuple[str, ...] = ()  # patterns of the files that it loads, best first
    remote: bool = False  # it asks a server, so its jobs need no GPU and little memory
    gives: frozenset[str] = frozenset({"text"})  # also "scores" and "turns"
    offers: Callable[[Any, Loading, str], bool] | None = None  # for another ability, which differs by entry
    examine: Callable[[Any, Path], Iterable[str]] | None = None  # lines for `circles doctor`, from what `load` gave
    served_model: Callable[[Any], str] | None = None  # asks what `load` gave which model answers now
    environment: str = "circles"  # a file of envs/
    requires: str | None = None  # a package that is not installed with circles, but as the extra of its name
    needs_gpu: bool = False  # and takes the share `gpu_memory` of it
    cuda_driver: int = 0  # the oldest NVIDIA driver on which its usual build runs
    most_gpus: int | None = None
    working_memory_mb: int = 0  # beyond the weights
    hashes: frozenset[str] = frozenset()  # fields of the entry that change a result on this back end alone


def _load_own(entry: Any, _: Loading) -> Any:
    return plugins.load(entry.backend)(**entry.options)


class Registry:
    """The back ends that the modules of `backends/` assign to `variable`, each under its module's name."""

    def __init__(self, variable: str) -> None:
        self.variable = variable

    @cached_property
    def built_in(self) -> dict[str, Backend]:
        names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("backends"))])]
        modules = {name: importlib.import_module(f"circles.models.backends.{name}") for name in names}
        return {name: vars(module)[self.variable] for name, module in modules.items() if self.variable in vars(module)}

    def find(self, name: str) -> Backend:
        if re.fullmatch(r".+:\w+", name):
            return Backend(_load_own)
        if name not in self.built_in:
            raise ValueError(unknown("back end", name, self.built_in))
        return self.built_in[name]


MODELS, ENCODERS = Registry("MODEL"), Registry("ENCODER")
