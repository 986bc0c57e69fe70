"""Cleans and checks a table's labels once all its rows are known.

It removes placeholders such as `#N/A`, turns letters and indexes into choices, and merges repeated rows. It stops for
two spellings of one number, for cells with several labels, and for text in a wrong encoding.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal

from circles.datasets.custom.listing import Listing, Row, task_of
from circles.datasets.entry import DatasetEntry
from circles.datasets.items import Task
from circles.datasets.names import means_no_label
from circles.findings import Finding, as_yaml, doubt, note, some, stop

_SPREADSHEET_ERROR = re.compile(
    r"#(N/A( N/A)?|NA|NV|N/B|N/D|(NAME|NOM|NOMBRE|NOME|NAAM)\?|¿NOMBRE\?|GETTING_DATA|¡?(DIV/0|NULL|NUM|REF|VALUE|SPILL"
    r"|CALC|FIELD|ERROR|BLOCKED|CONNECT|BUSY|UNKNOWN|WERT|BEZUG|ZAHL|VALEUR|VALOR|VALORE|WAARDE)!)|Err:5\d\d",
    re.IGNORECASE,
)
_NULLS = {"\\N", "<NA>", "NaN"}  # as databases and pandas write an empty cell
_PERHAPS_NO_LABEL = re.compile(
    r"null|nan|nil|n[/.]a\.?|n[/.]d\.?|\?+|-+|\.{2,}|…|[\u2013\u2014]|tb[adc]|to.?do|undefined|unassigned|not.?set|\(?blank\)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_SYMBOLS = "°½¼¾€£§±µ…²³®™©•·«»\N{MULTIPLICATION SIGN}\N{EN DASH}\N{EM DASH}"
_OPENING, _CLOSING = "“„¿¡\N{LEFT SINGLE QUOTATION MARK}", "”“ºª\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_ENCODINGS = ("cp1251", "gbk", "shift_jis", "cp1250")


def clean(listing: Listing, entry: DatasetEntry, by_circles: Collection[str] = ()) -> None:
    """Changes the listing's rows in place, and adds to its findings. circles wrote the labels `by_circles`."""
    task = task_of(listing, entry)
    _drop_placeholders(listing, entry, task == "classification")
    _resolve_positions(listing, entry)
    if task == "classification":
        _join_whole_numbers(listing, entry)
    _merge_repeated_rows(listing, entry, task)
    if task == "classification":
        listing.findings += same_numbers(listing.labels(), by_circles)
        # circles writes one label for each image, even if the label has a separator in it.
        written = {answer for row in listing.rows if row.label_source != "sampled" for answer in row.answers}
        listing.findings += _several_labels(listing.labels(), written.union(entry.classes))


def is_missing(text: str) -> bool:
    return text == "NULL" or text in _NULLS or bool(_SPREADSHEET_ERROR.fullmatch(text))


def _drop_placeholders(listing: Listing, entry: DatasetEntry, has_classes: bool) -> None:
    counts = Counter(answer for row in listing.rows for answer in row.answers if answer not in row.choices)
    placeholders = {
        label: count
        for label, count in counts.items()
        if label in entry.no_label
        or (label not in entry.classes and (is_missing(label) or (has_classes and means_no_label(label))))
        # A class that is really called NULL would be about as large as the others.
        if label != "NULL" or label in entry.no_label or (has_classes and count < counts.total() / len(counts))
    }
    for index, row in enumerate(listing.rows if placeholders else ()):
        kept = tuple(answer for answer in row.answers if answer not in placeholders or answer in row.choices)
        if kept != row.answers:
            listing.rows[index] = row._replace(answers=kept, split=row.split if kept else "")
    if placeholders:
        advice = " If one is a real class, list it under `classes`." if has_classes else ""
        text = f"{sum(placeholders.values()):,} cells with {some(placeholders)} count as no label.{advice}"
        listing.findings.append(note("no-label", text))
    alone = {row.answers[0] for row in listing.rows if len(row.answers) == 1 and not row.choices}
    if unclear := sorted(_possible_placeholders(alone, has_classes) - entry.classes.keys()):
        listing.findings.append(
            doubt(
                "no-label",
                f"{some(map(repr, unclear))} may mean that a row has no label. If so, add "
                f"`no_label: {as_yaml([*entry.no_label, *unclear])}`.",
                "each is a real class" if has_classes else "each is a real answer",
            )
        )


def _possible_placeholders(answers: set[str], has_classes: bool) -> set[str]:
    possible = set(filter(_PERHAPS_NO_LABEL.fullmatch, answers))
    if any(len(answer) == 1 and not answer.isalnum() for answer in answers - possible):
        possible -= {"-", "?"}  # beside `+` or `!`, they are signs to be recognised
    if has_classes and {"-1", "0", "1", "2"} <= answers and "-2" not in answers:
        possible.add("-1")
    return possible


def _join_whole_numbers(listing: Listing, entry: DatasetEntry) -> None:
    """pandas writes `1.0` for `1` as soon as a column has an empty cell."""
    labels = listing.labels()
    whole = {label: label[:-2] for label in labels if re.fullmatch(r"-?\d+\.0", label) and label[:-2] in labels}
    if whole and not entry.accepts("number-spellings") and not whole.keys() & entry.classes.keys():
        listing.rows = [
            row._replace(answers=tuple(whole.get(label, label) for label in row.answers)) for row in listing.rows
        ]
        pairs = some((f"{label} is {number}" for label, number in sorted(whole.items())), 3)
        listing.findings.append(note("number-spellings", f"Among the labels, {pairs}."))


def letter_position(answer: str) -> int | None:
    match = re.fullmatch(r"\(?([A-Za-z])[).]?", answer)
    return ord(match[1].upper()) - ord("A") if match else None


def _index(answer: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,3})(\.0)?", answer)
    return int(match[1]) if match else None


def _resolve_positions(listing: Listing, entry: DatasetEntry) -> None:
    """Turns letters and indexes into the choices' text. One reading has to fit every row."""
    asked = [(answer, row.choices) for row in listing.rows if any(row.choices) for answer in row.answers]

    def fits(position: Callable[[str], int | None]) -> bool:
        return all((index := position(answer)) is not None and 0 <= index < len(choices) for answer, choices in asked)

    def from_one(answer: str) -> int | None:
        return None if (index := _index(answer)) is None else index - 1

    position: Callable[[str], int | None] | None = None
    as_text = all(answer in choices for answer, choices in asked)
    # Where the options are letters themselves, as on a labelled diagram, the answer still names a column.
    if asked and fits(letter_position) and (listing.lettered or not as_text):
        position = letter_position
    elif asked and (not as_text or entry.index_base is not None):
        readings = (_index, from_one)
        base = entry.index_base
        if base is None and listing.counts_from_zero and fits(_index):
            base = 0
        bases = [start for start in (0, 1) if base in (None, start) and fits(readings[start])]
        if bases:
            position = readings[bases[0]]
            listing.findings.append(
                note("index-base", f"The answers are indexes of the choices, counted from {bases[0]}.")
                if len(bases) == 1
                else stop(
                    "index-base",
                    "the answers are indexes of the choices, and fit a count from 0 as well as from 1. Add "
                    "`index_base: 0` if 1 is the second choice, or `index_base: 1` if it is the first.",
                )
            )
    for index, row in enumerate(listing.rows):
        if row.choices:
            answers = row.answers
            if position and any(row.choices):
                answers = tuple(row.choices[position(answer) or 0] or answer for answer in answers)
            listing.rows[index] = row._replace(answers=answers, choices=tuple(filter(None, row.choices)))


def _merge_repeated_rows(listing: Listing, entry: DatasetEntry, task: Task) -> None:
    by_subject = defaultdict(list)
    for row in listing.rows:
        by_subject[row.image, row.split, row.question, row.choices, row.name].append(row)
    if len(by_subject) == len(listing.rows):
        return
    listing.rows, counts, clashes = [], Counter[str](), []
    for rows in by_subject.values():
        if any(row.answers and row.label_source != "predicted" for row in rows):
            by_person = [row for row in rows if row.label_source != "predicted"]
            counts["hold a prediction for an image that a person labelled, and are left out"] += len(rows) - len(
                by_person
            )
            rows = by_person
        votes = _votes(rows)
        if len(set(votes)) < 2 and not (task == "open" and rows[0].annotator):
            counts["repeat an earlier one, and count once"] += len(rows) - 1
            listing.rows.append(next((row for row in rows if row.answers), rows[0]))
        elif task == "open":
            counts["give a further answer to an earlier question, and are added to it"] += len(rows) - 1
            listing.rows.append(rows[0]._replace(answers=tuple(answer for vote in votes for answer in vote)))
        else:
            (winner, most), (_, second) = Counter(votes).most_common(2)
            outcome = "are votes, and the majority counts" if most > second else "are tied votes, which give no label"
            counts[outcome] += len(rows)
            listing.rows.append(
                rows[0]._replace(answers=winner) if most > second else rows[0]._replace(answers=(), split="")
            )
            if not (rows[0].annotator or rows[0].name):  # a labelling tool's rows are known to be votes
                clashes.append(f"{rows[0].image} has {some(sorted({vote[0] for vote in votes}), 3)}")
    if clashes:
        listing.findings.append(
            doubt(
                "votes",
                f"{len(clashes):,} images have several labels on different rows: {clashes[0]:.150}. circles takes one "
                "label per image, so delete the others.",
                "the rows are votes, of which the majority counts",
            )
        )
    if not clashes or entry.accepts("votes"):
        listing.findings += [note("merged-rows", f"{count:,} rows {what}.") for what, count in counts.items() if count]


def _votes(rows: list[Row]) -> list[tuple[str, ...]]:
    """An annotator's answer counts once, even if it is repeated, as happens when two exports are joined."""
    distinct = {(row.annotator or number, row.answers): row.answers for number, row in enumerate(rows) if row.answers}
    return list(distinct.values())


def same_numbers(labels: Iterable[str], known: Collection[str] = ()) -> list[Finding]:
    """Stops for two spellings of one number. A spreadsheet turns `01` into `1`, and pandas `1` into `1.0`.

    The `known` labels are compared with the others, but are surely different from each other.
    """
    numbers = defaultdict(list)
    for label in sorted(filter(_NUMBER.fullmatch, {*labels, *known})):
        numbers[Decimal(label.replace(",", "."))].append(label)
    same = [
        " and ".join(map(repr, spellings))
        for spellings in numbers.values()
        if len(spellings) > 1 and not set(spellings) <= set(known)
    ]
    text = f"the labels {some(same, 3)} are the same number. Spell them alike."
    return [doubt("number-spellings", text, "they are different classes")] if same else []


def _several_labels(labels: set[str], named: Collection[str]) -> list[Finding]:
    """Stops for labels that look like lists of labels. The labels in `named` are known to be single classes."""
    for separator in (r"\|", ";", ",", "[/+&]", r"\s"):
        parts = {
            label: pieces
            for label in labels
            if label not in named
            and len(pieces := [part.strip() for part in re.split(separator, label)]) > 1
            and all(pieces)
        }
        if parts and (lists := _lists_among(parts, labels, separator)):
            return [
                doubt(
                    "several-labels",
                    f"cells such as {some(map(repr, sorted(lists)), 3)} seem to hold several labels, and circles takes "
                    "one label per image. Keep one in each, or make a yes/no column for each label and name one with "
                    "`columns: {label: NAME}`.",
                    "each of these is one class",
                )
            ]
    return []


def _lists_among(parts: dict[str, list[str]], labels: set[str], separator: str) -> list[str]:
    """The labels that are probably lists. A separator that is common in class names needs more evidence."""
    if separator in (r"\|", ";"):
        return list(parts)
    orders = Counter(frozenset(pieces) for pieces in parts.values())
    reordered = [label for label, pieces in parts.items() if orders[frozenset(pieces)] > 1]
    composed = [label for label, pieces in parts.items() if labels.issuperset(pieces)]
    if separator != r"\s":
        return reordered or composed
    # `ice cream` may stand beside `ice` and `cream`. Only in lists does a word come both first and later.
    moving = {parts[label][0] for label in composed} & {part for label in composed for part in parts[label][1:]}
    numbers = [label for label in composed if "".join(parts[label]).isdigit()]
    return composed if (moving and (len(composed) > 2 or set(reordered) & set(composed))) or numbers else []


def garbled(file: str, texts: Iterable[str]) -> list[Finding]:
    """Stops if text that was read as Windows-1252 looks garbled. That encoding accepts almost any bytes."""
    words = {word for text in texts if not text.isascii() for word in re.findall(r"[A-Za-z\x80-\uffff]+", text)}
    foreign = sorted(word for word in words if not word.isascii())
    implausible = [word for word in foreign if not _is_western(word)]
    if not implausible or 2 * len(implausible) < len(foreign):
        return []
    word = max(implausible, key=len)[:20]
    readings = [
        f"`encoding: {name}` gives {word.encode('cp1252', 'replace').decode(name, 'replace')!r}"
        for name in _OTHER_ENCODINGS
    ]
    return [
        stop(
            "encoding",
            f"{file} is not UTF-8, and as Windows-1252 it has the text {word!r}. Save it as UTF-8, or name its "
            f"encoding: {', '.join(readings)}, and `encoding: cp1252` keeps it.",
        )
    ]


def _is_western(text: str) -> bool:
    core = text.lstrip(_SYMBOLS + _OPENING).rstrip(_SYMBOLS + _CLOSING)
    return all(
        word.isalpha()
        and (word.islower() or word.isupper() or word.istitle() or not re.search("[a-zß-ÿ][À-Þ]|[À-Þƒ].*[A-Z]", word))
        and not re.search(r"[^A-Za-z]{4}|^[^A-Za-z]{2,}$|[ƒˆ]", word)
        for word in re.split("[\N{RIGHT SINGLE QUOTATION MARK}´·\N{EN DASH}\N{EM DASH}\N{MULTIPLICATION SIGN}]", core)  # noqa: RUF001
        if word
    )
