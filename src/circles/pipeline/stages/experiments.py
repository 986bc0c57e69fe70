"""An experiment's list of cells. It has no job of its own: its table is made from its spec."""

from typing import Any

from circles.pipeline.artifacts import AnyArtifact, Stage
from circles.pipeline.records import Stored
from circles.pipeline.stages import metrics, weights

USUAL_REFERENCE = {"method": "rices"}
SMALL_MODELS = "small models"


class RowLabels(Stored):
    dataset: str
    model: str
    method: str
    varied: dict[str, Any]


class ListedRow(RowLabels, kw_only=True):
    metrics: list[str]  # the place of each repeat, seed by seed
    seeds: int = 1  # 1 also where no seed can change the row
    is_oracle: bool = False  # the queries' true labels have a part in its answers
    source: str = ""  # in the comparison: the paper's table or figure, its values, and its number of queries
    published: dict[str, float] = {}
    queries: int = 0
    deviations: list[str] = []  # how our cells differ from the paper's


class Claim(Stored):
    """An entry of experiments/claims.yaml, which explains the fields."""

    claim: str
    source: str
    experiment: str
    better: dict[str, Any]
    worse: dict[str, Any]
    published: str
    measure: str = "score"
    task: str = ""
    least_billions: float = 0
    larger_on: str | list[dict[str, Any]] = ""
    within: tuple[float, float] | None = None


class Contrast(Stored):
    """Two rows that test a claim, by their positions in the claim's experiment."""

    better: int
    worse: int
    side: int  # -1 where a claim about the size of the gain expects the smaller gain


class PlannedClaim(Stored):
    name: str
    claim: Claim
    contrasts: list[Contrast]  # those that have run
    planned: int  # how many the config has
    why_none: str
    is_of_the_paper: bool  # whether all contrasts have the paper's models and data sets
    is_sample: bool  # whether `limit` is set


class CellList(Stored):
    name: str
    title: str
    layout: str
    needs: str
    why_empty: str
    rows: list[ListedRow]
    prices: dict[str, tuple[float, float]] = {}  # by model
    seeds: int = 1
    against: dict[str, Any] = {}  # the labels of the tests' reference, if that is not `USUAL_REFERENCE`
    absent_reference: str = ""  # what the config's `against` names, if no row is that
    left_out: list[str] = []  # the methods that have no row, because they need a VLM
    not_selectors: list[str] = []  # in a table of selections: the methods that have no row, because they select none
    methods: list[str] = []  # for a figure: all of the config's methods beyond the paper's
    display_names: dict[str, str] = {}
    figure_width: str | float | None = None  # `column`, `page` or inches
    parts: list["CellList"] = []  # in the verdict: the experiments, each with those of its rows that have run
    claims: list[PlannedClaim] = []


def _answers(artifact: AnyArtifact) -> list[AnyArtifact]:
    cells = [parent for parent in artifact.inputs.values() if parent.stage is metrics.STAGE]
    return [parent for cell in cells for parent in cell.inputs.values()]


STAGE: Stage[CellList, None] = Stage("experiments", CellList, also_reads=_answers)


class Contents(Stored):
    name: str
    order: list[str]  # of its inputs' roles
    verdict: CellList | None = None  # on the cells of its experiments


def _provenance(artifact: AnyArtifact) -> list[AnyArtifact]:
    """Besides its parts' files, the report reads each model's revision."""
    parts = [ancestor for part in artifact.inputs.values() for ancestor in part.reads()]
    return [*parts, *(ancestor for ancestor in artifact.lineage() if ancestor.stage is weights.STAGE)]


REPORT: Stage[Contents, None] = Stage(STAGE.name, Contents, also_reads=_provenance)
