"""Counts a model's tokens, cost and unusable replies, and enforces `max_cost`."""

import contextlib
import random
import re
import threading
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

import msgspec

from circles.datasets import answers
from circles.datasets.answers import class_named
from circles.errors import CirclesError, listing
from circles.models.requests import USUAL_LIMIT, Reply, Request
from circles.storage.files import write_text
from circles.storage.hashing import digest

# For each kind of unusable reply: what happened, and the fix.
FAULTS = {
    "refused": ("prompts were refused, and count as wrong", "`refused: error` would stop at them"),
    "filtered": ("replies were withheld by the server's content filter", "another model or filter may answer them"),
    "cut off": ("replies reached `max_tokens`", "raise the model's `max_tokens`, above 512 if it thinks first"),
    "empty": ("replies were empty", "try other `prompts`, and check the model with `circles doctor`"),
    "unmatched": ("replies match no label", "`answers: constrained` prevents that"),
    "unconstrained": (
        "replies match none of the choices",
        "`circles doctor` says which `constraints` the model honours",
    ),
}

SAMPLE_CHARACTERS = 120
_FIRST_SENTENCE = re.compile(r"(.*?)(?:[.!。]\s|\n|[.!。]$)")


class Price(Protocol):
    def of(self, prompt_tokens: float, completion_tokens: float) -> float: ...


class ModelSettings(Protocol):
    """The fields of a model's entry that this module reads. `entries.py` imports this module, not the reverse."""

    name: str
    max_tokens: int
    timeout: float
    max_cost: float | None
    refused: Literal["error", "wrong"]
    cut_off: Literal["error", "score"]

    @property
    def price(self) -> Price | None: ...


class Fault(msgspec.Struct):
    count: int
    sample: tuple[str, str]  # a query and its reply. The pair that sorts first is kept, so sharding can't change it


class Tally(msgspec.Struct, omit_defaults=True):
    """The sums over one model's replies."""

    model: str
    replies: int = 0
    uncounted: int = 0  # replies whose tokens are unknown
    prompt_tokens: int = 0
    completion_tokens: int = 0
    faults: dict[str, Fault] = {}
    timed: int = 0  # replies whose time is known; an earlier release stored none
    milliseconds: int = 0  # of those

    def add(self, other: "Tally") -> None:
        self.replies += other.replies
        self.uncounted += other.uncounted
        self.prompt_tokens += other.prompt_tokens
        self.completion_tokens += other.completion_tokens
        self.timed += other.timed
        self.milliseconds += other.milliseconds
        for kind, fault in other.faults.items():
            previous = self.faults.get(kind, Fault(0, fault.sample))
            self.faults[kind] = Fault(previous.count + fault.count, min(previous.sample, fault.sample))

    def cost(self, prices: Mapping[str, tuple[float, float]]) -> float | None:
        """`prices` maps a model's name to its prices for a million prompt tokens and a million reply tokens."""
        if self.uncounted or self.model not in prices:
            return None
        return (prices[self.model][0] * self.prompt_tokens + prices[self.model][1] * self.completion_tokens) / 1e6

    def notes(self) -> list[str]:
        notes = []
        for kind, (what, fix) in FAULTS.items():
            if fault := self.faults.get(kind):
                query, text = fault.sample
                sample = " for ".join(filter(None, (text and repr(text), query)))
                sample = f", such as {'' if text else 'that for '}{sample}" if sample else ""
                notes.append(f"{fault.count:,} of {self.replies:,} {what}{sample}; {fix}.")
        return notes


def together(tallies: Iterable[Tally]) -> dict[str, Tally]:
    """Sum the tallies of each model."""
    sums: dict[str, Tally] = {}
    for tally in tallies:
        sums.setdefault(tally.model, Tally(tally.model)).add(tally)
    return sums


def require_answers(entry: ModelSettings, asked: Sequence[tuple[Request, Reply]]) -> None:
    """Stop at replies that would be scored as wrong although the model never got to answer."""
    cut = [(request, reply) for request, reply in asked if _ends_before_an_answer(request, reply)]
    if cut and entry.cut_off == "error":
        limit = max(request.max_tokens for request, _ in cut)
        raise CirclesError(
            f"{entry.name}: {len(cut):,} of {len(asked):,} replies reached `max_tokens` ({limit}) before an answer. "
            f"The other replies are kept.{_samples(cut)}\n{more_tokens(limit)} To score such replies as they are "
            "instead, give the model `cut_off: score`."
        )
    filtered = [(request, reply) for request, reply in asked if reply.filtered]
    if filtered and entry.refused == "error":
        raise CirclesError(
            f"{entry.name}: the server's content filter withheld {len(filtered):,} of {len(asked):,} replies. The "
            f"others are kept.{_samples(filtered)}\nTo score these as wrong, give the model `refused: wrong`. To ask "
            "again with another filter, give it a new `revision`."
        )


def more_tokens(limit: int) -> str:
    return f"Raise the model's `max_tokens`: a model that thinks first may need `max_tokens: {max(4000, 4 * limit)}`."


def _ends_before_an_answer(request: Request, reply: Reply) -> bool:
    text, labels = reply.text.strip(), request.choices or request.labels
    if not reply.cut_off or (text and not request.is_answer):
        return False
    if exact := next((label for label in labels if answers.label_key(label) == answers.label_key(text)), None):
        return any(other != exact and other.startswith(exact) for other in labels)  # "ice" may go on to "ice cream"
    # A label in the middle of a sentence or of its reasoning is no answer yet.
    first_sentence = _FIRST_SENTENCE.match(text)
    return not (first_sentence and class_named(first_sentence[1], labels) and class_named(text, labels))


def _samples(asked: Sequence[tuple[Request, Reply]]) -> str:
    return listing([f"{request.about}: {reply.text.strip()[:SAMPLE_CHARACTERS]!r}" for request, reply in asked], 3)


def tally_of(request: Request, reply: Reply, entry: ModelSettings) -> Tally:
    kind = _fault(request, reply, entry.max_tokens)
    faults = {kind: Fault(1, (request.about, reply.refusal or reply.text.strip()[:SAMPLE_CHARACTERS]))} if kind else {}
    timing = (0, 0) if reply.seconds is None else (1, round(1000 * reply.seconds))
    return Tally(entry.name, 1, int(not reply.counted), reply.prompt_tokens, reply.completion_tokens, faults, *timing)


def _fault(request: Request, reply: Reply, max_tokens: int) -> str | None:
    text = reply.text.strip()
    if reply.refusal or reply.filtered:
        return "refused" if reply.refusal else "filtered"
    # Some prompts ask for only the first few words.
    if reply.cut_off and (not text or request.max_tokens == max_tokens or request.max_tokens >= USUAL_LIMIT):
        return "cut off"
    labels = request.choices or request.labels
    if not text or not labels or class_named(text, labels):
        return None if text else "empty"
    return "unconstrained" if request.choices else "unmatched"


# The jobs of a run share a model's `max_cost` through a folder, in which each job has one small file. A job writes its
# reservation before it reads the other files, so two jobs can't both take the last of the money, and NFS needs no lock.


class OverBudget(CirclesError):
    """The next request could pass `max_cost`."""


class Account(msgspec.Struct):
    """What one job has spent on one model."""

    spent: float = 0
    reserved: float = 0  # the worst case of the requests in flight
    uncounted: int = 0  # calls for which the server reported no tokens


def accounts_folder(entry: ModelSettings, accounts: Path) -> Path:
    return accounts / digest(entry.name)[:12]


def total_spent(folder: Path, without: Path | None = None) -> Account:
    total = Account()
    for file in set(folder.glob("*.json")) - {without}:
        with contextlib.suppress(FileNotFoundError):
            account = msgspec.json.decode(file.read_bytes(), type=Account)
            total.spent += account.spent
            total.reserved += account.reserved
            total.uncounted += account.uncounted
    return total


def money(amount: float) -> str:
    return (
        f"{amount:,.2f}" if amount >= 1 or not amount else f"{amount:.{2 + sum(amount < 10**-n for n in range(1, 7))}f}"
    )


class Budget:
    def __init__(self, entry: ModelSettings, accounts: Path | None = None) -> None:
        """Without `accounts`, this process is the whole run."""
        self.entry, self.own = entry, Account()
        self.file = accounts_folder(entry, accounts) / f"{uuid.uuid4().hex}.json" if accounts and entry.price else None
        self.in_flight = 0
        self.changed = threading.Condition()

    def reserve(self, prompt_tokens: float, completion_tokens: float) -> float:
        """Set aside a request's worst case. If only the requests in flight keep it from fitting, wait for them."""
        price, cap = self.entry.price, self.entry.max_cost
        worst = price.of(prompt_tokens, completion_tokens) if price and cap is not None else 0.0
        with self.changed:
            last_spent, since = None, time.monotonic()
            while True:
                self._claim(worst, 1)
                others = total_spent(self.file.parent, self.file) if self.file and cap is not None else Account()
                spent = self.own.spent + others.spent
                if cap is None or spent + self.own.reserved + others.reserved <= cap:
                    return worst
                self._claim(-worst, -1)
                if spent != last_spent or self.in_flight:
                    last_spent, since = spent, time.monotonic()
                # A killed job never settles its reservation, so the wait has a time limit.
                if spent + worst > cap or time.monotonic() - since > self.entry.timeout:
                    raise OverBudget(
                        f"{self.entry.name} stops at its `max_cost` of {cap:g}: this run has spent {money(spent)}, and "
                        f"the next request could cost {money(worst)}. The replies so far are kept. Run again for the "
                        "rest, with a higher `max_cost`; `circles plan` estimates it."
                    )
                self.changed.wait(random.uniform(0.1, 0.5))

    def settle(self, reserved: float, tokens: tuple[int, int] | None) -> None:
        """Replace a reservation with the real cost. Without a count of `tokens`, the worst case counts as spent."""
        with self.changed:
            if tokens is None:
                self.own.spent += reserved
                self.own.uncounted += 1
            elif self.entry.price:
                self.own.spent += self.entry.price.of(*tokens)
            self._claim(-reserved, -1)
            self.changed.notify_all()

    def _claim(self, amount: float, requests: int) -> None:
        self.in_flight += requests
        self.own.reserved = self.own.reserved + amount if self.in_flight else 0
        if self.file:
            write_text(self.file, msgspec.json.encode(self.own).decode())
