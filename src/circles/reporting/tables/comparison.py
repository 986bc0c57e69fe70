"""The verdict on the paper: value by value, claim by claim, and both on one page."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from circles.experiments.agreement import agreements
from circles.experiments.judging import judgements
from circles.experiments.names import ORACLE
from circles.experiments.results import Results
from circles.experiments.view import View
from circles.reporting import verdict_page

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("circles")
VALUE_COLUMNS = [
    *("source", "dataset", "model", "method", "setting", "metric", "value", "low", "high", "n", "published"),
    *("difference", "margin", "agrees", "deviations", "marked_as"),
]
CLAIM_COLUMNS = [
    *("claim", "verdict", "id", "source", "difference", "low", "high", "n", "p_corrected"),
    *("evidence", "published", "tests", "command"),
]


def values(results: Results) -> pd.DataFrame:
    import pandas as pd

    rows = []
    for agreement in agreements(results):
        row, (estimate, n) = agreement.row, agreement.ours
        setting = " ".join(f"{key}={value}" for key, value in row.varied.items())
        names = [row.source, row.dataset, row.model, row.method, setting, agreement.metric]
        numbers = [*estimate, n, agreement.published, round(agreement.difference.value, 2) + 0.0, agreement.margin]
        agrees = {True: "true", False: "false", None: ""}[agreement.agrees]
        rows.append([*names, *numbers, agrees, "; ".join(agreement.deviations), ORACLE * row.is_oracle])
    if not rows:
        log.warning("No cell has run with the paper's models, data sets and methods, so there is nothing to compare.")
    return pd.DataFrame(rows, columns=VALUE_COLUMNS)


def claims(results: Results) -> pd.DataFrame:
    """The numbers are those of the model whose evidence for the claim is the weakest."""
    import pandas as pd

    rows = []
    for judgement in judgements(results):
        planned, claim = judgement.planned, judgement.planned.claim
        weakest = judgement.weakest if judgement.evidence else None
        numbers = [*weakest.estimate, weakest.n, weakest.p_corrected] if weakest else [None, None, None, 0, None]
        texts = [judgement.explanation, claim.published, verdict_page.scope(judgement), judgement.command]
        rows.append([claim.claim, judgement.verdict, planned.name, claim.source, *numbers, *texts])
    return pd.DataFrame(rows, columns=CLAIM_COLUMNS).astype(dict.fromkeys(["difference", "low", "high"], float))


VIEWS = {
    "comparison": View(listing=values),
    "claims": View(listing=claims),
    "verdict": View(page=verdict_page.markdown),
}
