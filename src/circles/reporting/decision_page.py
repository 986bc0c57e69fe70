"""A grid's decision in words, as a table, and as lines of Python: for the report, the terminal and two files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from circles.experiments import handover
from circles.experiments.decision import Decision, decisions, expense, score
from circles.experiments.results import Result, Results, mean_per_cent
from circles.models.usage import money
from circles.pipeline.artifacts import NO_MODEL
from circles.reporting import long_tables
from circles.reporting.folds_advice import folds_advice
from circles.reporting.summaries import joined
from circles.reporting.table_notes import LISTED

BEST, CHEAPEST = "best", "cheapest"
OF_TEST = ("against", "difference", "difference_low", "difference_high", "p", "p_corrected")
OF_BEST = ("expected", "expected_low", "expected_high")
COLUMNS = ["metric", "value", "low", "high", "n", "tokens", long_tables.PRICE, "decision", *OF_TEST, *OF_BEST]


@dataclass(frozen=True)
class Advice:
    """For one data set."""

    decision: Decision
    sentences: list[str]
    python: str  # empty if there is no decision


def advice_of(results: Results) -> list[Advice]:
    advice = []
    for decision in decisions(results):
        is_close = not decision.why_none and decision.cheapest not in (None, decision.best)
        texts = [*sentences(decision), *folds_advice(results, [decision.best] if is_close else [])]
        advice.append(Advice(decision, texts, "" if decision.why_none else _python(decision, results)))
    return advice


def sentences(decision: Decision, with_latency: bool = True) -> Iterator[str]:
    dataset = decision.rows[0].shown(decision.rows[0].dataset)
    if decision.why_none:
        yield f"On {dataset}, {decision.why_none}."
        return
    best, count, words = decision.best, len(decision.candidates), _Words(decision, with_latency)
    if count == 1:
        yield f"On {dataset}, the only setting is {words.facts(best)}."
        return
    verb = "shares" if len(decision.leaders) > 1 else "has"
    yield f"On {dataset}, {words.facts(best)} {verb} the highest score{words.cheapest()}"
    if len(decision.leaders) > 1:
        names = [row.describe() for row in decision.leaders]
        tied = joined(names) if len(names) <= LISTED else f"{len(names)} settings"
        yield f"{tied} tie for the highest score, {score(best):.1f}%."
    value, low, high = decision.expected
    yield (
        f"The best of {count} settings may owe something to luck. Allowing for that, expect {best.describe()} to score "
        f"{value:.1f}% on new queries (95% interval {low:.1f} to {high:.1f})."
    )
    if unpriced := dict.fromkeys(
        row.shown(row.model) for row in decision.candidates if words.in_money and row.price is None
    ):
        yield f"This counts {joined(unpriced)} as free. If a model costs money, give it a `price`."


class _Words:
    def __init__(self, decision: Decision, with_latency: bool) -> None:
        self.decision, self.with_latency = decision, with_latency
        self.in_money = bool(decision.cheapest) and any(row.price for row in decision.candidates)

    def facts(self, result: Result) -> str:
        facts = [f"{score(result):.1f}%" + f" by {result.shown(result.main_metric)}" * bool(result.own_metric)]
        if result.model == NO_MODEL:
            return f"{result.describe()} ({facts[0]}, no model call)"
        if not np.isnan(tokens := result.tokens.mean()):
            facts.append(f"{tokens:,.0f} tokens per query")
        if self.in_money:
            facts.append("no price" if result.price is None else f"cost {_money(result)} per 1,000 queries")
        facts += [f"latency {_latency(result)}"] * self.with_latency
        return f"{result.describe()} ({', '.join(facts)})"

    def cheapest(self) -> str:
        """It ends the sentence that names the best row."""
        best, cheapest = self.decision.best, self.decision.cheapest
        if not cheapest:
            return ". Which is the cheapest is unknown, since a server reported no tokens."
        if cheapest is not best:
            outcome = self.decision.against_best[cheapest]
            return (
                f". The cheapest setting that is not shown to be worse is {self.facts(cheapest)}, which with "
                f"{outcome.n:,} queries may be up to {-outcome.difference.low:.0f} points behind."
            )
        if not (cheaper := [row for row in self.decision.candidates if expense(row) < expense(best)]):
            return ", and no setting is cheaper."
        return ", and every cheaper setting is shown to be worse." if cheaper[0] in self.decision.against_best else "."


def _money(result: Result) -> str:
    return "" if result.price is None else money(1000 * result.price)


def _latency(result: Result) -> str:
    if result.latency is None:
        return "not measured"
    return "under 0.01 s" if result.latency < 0.01 else f"{result.latency:.{1 + (result.latency < 10)}f} s"


def _python(decision: Decision, results: Results) -> str:
    def line(row: Result) -> str:
        return f"answerer = {handover.python_for(results.spec, results.rows.index(row))}"

    lines = ["import circles", line(decision.best)]
    if decision.cheapest not in (None, decision.best):
        assert decision.cheapest
        lines += ["# Or the cheapest that is not shown to be worse:", f"# {line(decision.cheapest)}"]
    question = ', question="..."' * (len({item.question for item in decision.best.data().pool}) > 1)
    return "\n".join(
        [*lines, f'# Then: answerer.ask("new.jpg"{question}).text, or answerer.save("{results.spec.name}.circles")']
    )


def text(results: Results, advice: Sequence[Advice]) -> str:
    """For the terminal, which would obey the control characters in a varied setting."""
    lines = [f"Which setting to use ({results.spec.name})"]
    for part in advice:
        lines += ["", *(f"- {''.join(filter(str.isprintable, sentence))}" for sentence in part.sentences)]
        lines += ["", part.python] if part.python else []
    return "\n".join([*lines, *([] if advice else ["", "- No row has a score."]), ""])


def headlines(advice: Sequence[Advice]) -> list[str]:
    """For a table's notes. Without latency, equal answers give an equal table."""
    return [next(sentences(part.decision, with_latency=False)) for part in advice]


def _roles(decision: Decision, row: Result) -> str:
    return "; ".join(role for role, holder in ((BEST, decision.best), (CHEAPEST, decision.cheapest)) if holder is row)


def frame(results: Results, advice: Sequence[Advice]) -> pd.DataFrame:
    """A row for each setting, with its test against the best. Without latency, equal answers give an equal file."""
    rows = []
    for decision in (part.decision for part in advice if not part.decision.why_none):
        for row in decision.candidates:
            estimate, n = mean_per_cent(row.per_seed(), row.clusters)
            fields: dict[str, Any] = row.labels | estimate._asdict() | {"metric": row.main_metric, "n": n}
            fields |= {
                "tokens": row.tokens.mean(),
                long_tables.PRICE: long_tables.price_of(row),
                "decision": _roles(decision, row),
            }
            if row is decision.best:
                fields |= dict(zip(OF_BEST, decision.expected, strict=True))
            elif outcome := decision.against_best.get(row):
                test = long_tables.against(row, decision.best), *outcome.difference, outcome.p, outcome.p_corrected
                fields |= dict(zip(OF_TEST, test, strict=True))
            rows.append(fields)
    table = pd.DataFrame(
        rows, columns=[*long_tables.NAMES, *long_tables.varied_columns(results.rows), *COLUMNS], dtype=object
    )
    return table.astype({name: float for name in COLUMNS if name not in ("metric", "n", "decision", "against")})


def table(decision: Decision) -> tuple[list[str], list[list[str]]]:
    """For the report: the header, and a row for each setting, the cheapest first."""
    rows = []
    for row in sorted(decision.candidates, key=expense):
        outcome, tokens = decision.against_best.get(row), row.tokens.mean()
        value, low, high = outcome.difference if outcome else (0, 0, 0)
        rows.append(
            {
                "Setting": row.describe(),
                "Score": f"{score(row):.1f}",
                "Cost per 1,000 queries": _money(row) if any(other.price for other in decision.candidates) else "",
                "Tokens per query": "" if np.isnan(tokens) else f"{tokens:,.0f}",
                "Latency": "" if row.model == NO_MODEL else _latency(row),
                "Against the best (95% interval)": f"{value:+.1f} ({low:+.1f} to {high:+.1f})" if outcome else "",
                "Verdict": _verdict(decision, row),
            }
        )
    header = [name for name in rows[0] if any(row[name] for row in rows)]
    return header, [[row[name] for name in header] for row in rows]


def _verdict(decision: Decision, row: Result) -> str:
    if not (outcome := decision.against_best.get(row)):
        return "the best" * (row is decision.best)
    return (
        "worse" if outcome.sign < 0 else "the cheapest that is " * (row is decision.cheapest) + "not shown to be worse"
    )
