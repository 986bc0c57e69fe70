"""`circles audit`: what is probably wrong in labelled data."""

import json
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

from circles.api.session import Session
from circles.cli import label_outputs, options
from circles.errors import CirclesError, listing
from circles.findings import clipped, some
from circles.labelling.audit import SMALL_CLASS, Audit, audit
from circles.labelling.embedded import CLASSIFIER
from circles.labelling.offline_page import PAGE, Doubt, write_page
from circles.storage.outputs import Output

MOST_LISTED, MOST_ON_THE_PAGE = 10, 300
ANSWERS = Path("audit-answers")  # how the files of --review begin


def main(arguments: Namespace) -> int:
    if arguments.review:
        return _review(arguments)
    if arguments.port:
        raise CirclesError("--port only works with --review. Add --review.")
    page = arguments.page and Output(arguments.page, "--page", PAGE, label_outputs.cache_of(arguments))
    session = options.setup(arguments, None, CLASSIFIER).session()
    findings = audit(session)
    sections = _sections(findings, session)
    if page:
        title = f"Audit of {session.cell.dataset.name}"
        write_page(page, session, findings.examples, _doubts(findings), title, sections, "circles audit --review")
    sections += label_outputs.unused_answers(ANSWERS.with_suffix(".csv"), arguments.data)
    print(json.dumps(_as_json(findings), indent=1) if arguments.json else clipped("\n".join(sections)))
    return 0


def _review(arguments: Namespace) -> int:
    from circles.cli.review import serve, without_own_answers
    from circles.labelling.review.of_audit import AuditReview
    from circles.labelling.review.server import Server

    if arguments.page or arguments.json:
        raise CirclesError("--review shows the findings itself. Leave out --page and --json, or --review.")

    def start() -> AuditReview:
        setup = options.setup(arguments, None, CLASSIFIER)
        session = setup.session()
        return AuditReview(audit(session), session.dataset, session.cell.dataset.name, ANSWERS, setup.cache)

    with closing(Server(arguments.port)) as server:
        return serve(server, without_own_answers(start, arguments))


def _as_json(findings: Audit) -> dict[str, Any]:
    return {
        "near_copies": [[item.id for item in group] for group in findings.near_copies],
        "suspect_labels": [
            {
                "id": suspect.item.id,
                "label": suspect.item.answer,
                "suggested": suspect.suggested,
                "chance": suspect.scores[suspect.suggested],
            }
            for suspect in findings.suspects
        ],
        "outliers": [item.id for item in findings.outliers],
        "small_classes": findings.small_classes,
        "confused_classes": [{"labels": pair, "images": count} for pair, count in findings.confused.items()],
    }


def _sections(findings: Audit, session: Session) -> list[str]:
    sections = {
        "Groups of near-copies": [some(item.id for item in group) for group in findings.near_copies],
        "Outliers": [item.id for item in findings.outliers],
    }
    if session.dataset.task == "classification":
        sections |= {
            "Labels that disagree with similar images, most suspect first": [
                f"{suspect.item.id}: {suspect.item.answer!r} may be {suspect.suggested!r} "
                f"({suspect.scores[suspect.suggested]:.0%})"
                for suspect in findings.suspects
            ],
            f"Classes with fewer than {SMALL_CLASS} distinct images": [
                f"{label!r}: {size}" for label, size in findings.small_classes.items()
            ],
            "Classes that are confused with each other": [
                f"{first!r} and {second!r}: {count} images" for (first, second), count in findings.confused.items()
            ],
        }
    lines = [f"{title}: {len(entries) or 'none'}{listing(entries, MOST_LISTED)}" for title, entries in sections.items()]
    return [
        f"{len(session.dataset.pool):,} labelled images. --json lists every finding, --page FILE shows them, and "
        "--review lets you settle them.",
        *lines,
    ]


def _doubts(findings: Audit) -> list[Doubt]:
    vectors = dict(zip((item.id for item in findings.examples.items), findings.examples.vectors, strict=True))
    listed = [(suspect.item, suspect.scores, f"It may be {suspect.suggested}") for suspect in findings.suspects]
    listed += [(item, {}, "Unlike the other images") for item in findings.outliers]
    listed += [(item, {}, f"A copy of {group[0].id}") for group in findings.near_copies for item in group[1:]]
    doubts: dict[str, Doubt] = {}
    for item, scores, reason in listed:
        doubt = Doubt(item, vectors[item.id], str(item.answer), scores, f"Labelled {item.answer}. {reason}.")
        doubts.setdefault(item.digest, doubt)
    return list(doubts.values())[:MOST_ON_THE_PAGE]
