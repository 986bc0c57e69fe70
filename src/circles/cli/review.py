"""`circles review`: a local page on which to label a folder, while the labeller learns from each answer."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from circles.cli import label_outputs
from circles.cli.label import Outputs, labeller_of
from circles.findings import clipped
from circles.labelling.embedded import CLASSIFIER
from circles.labelling.review.of_labels import LabelReview
from circles.labelling.review.review import Review
from circles.labelling.review.server import Server

R = TypeVar("R", bound=Review)


def main(arguments: Namespace) -> int:
    with Outputs(arguments) as outputs, closing(Server(arguments.port)) as server:

        def start() -> LabelReview:
            labeller = labeller_of(arguments, outputs.files, CLASSIFIER)
            return LabelReview(
                labeller, arguments.out, label_outputs.cache_of(arguments), lambda: outputs.write(labeller)
            )

        review = without_own_answers(start, arguments)
        review.resume()
        return serve(server, review)


def without_own_answers(start: Callable[[], R], arguments: Namespace) -> R:
    """As examples, a review's own answers could not be undone, and would give its spot checks away."""
    review = start()
    others = [data for data in arguments.data if os.path.realpath(data) != os.path.realpath(review.table.file)]
    if others == arguments.data:
        return review
    print(f"{review.table.file} holds this review's own answers, so it need not be given.", file=sys.stderr)
    review.journal.close()
    arguments.data = others
    return start()


def serve(server: Server, review: Review) -> int:
    """Serves until Ctrl+C or SIGTERM, and then writes the outputs."""
    with closing(review.journal):
        if warning := review.save_table():  # circles may have been killed between the journal and the table
            print(warning, file=sys.stderr)
        if earlier := len(review.journal.decisions()):
            print(f"Going on from the {earlier:,} decisions in {review.journal.file}.", file=sys.stderr)
        print(
            f"From another machine, first run: ssh -L {server.port}:127.0.0.1:{server.port} THIS-MACHINE",
            file=sys.stderr,
        )
        print("Open this address in a browser, and press Ctrl+C here when you are done:", file=sys.stderr)
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.default_int_handler)
        print(server.address, flush=True)
        server.serve(review)
        with review.lock:
            print(clipped("\n".join(review.write()), 1000))
    return 0
