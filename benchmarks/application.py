"""Times an `Answerer` with 100,000 made-up examples: `examples`, `add`, and opening its saved file.

The first run fills FOLDER, which takes minutes. Later runs reuse its saved file.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import circles

ADDED, QUESTIONS = 100, ("What is it?", "Is it ripe?")


class Encoder:
    """A random projection of the pixels, as wide as SigLIP's vectors."""

    def __init__(self) -> None:
        self.weights = np.random.default_rng(0).normal(size=(48, 768)).astype(np.float32)

    def embed_images(self, images: list[Image.Image]) -> np.ndarray:
        return (
            np.array([np.asarray(image.resize((4, 4))).ravel() for image in images], np.float32) - 128
        ) @ self.weights


class Model:
    def generate(self, requests: list[circles.Request]) -> list[tuple[int, circles.Reply]]:
        return [(position, circles.Reply("pear")) for position in range(len(requests))]


def row(number: int) -> dict[str, str | bytes]:
    pixels = np.random.default_rng(number).integers(256, size=(4, 4, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((32, 32), Image.Resampling.NEAREST).save(file := io.BytesIO(), "PNG")
    return {"image": file.getvalue(), "question": QUESTIONS[number % 2], "answer": f"kind {number % 50}"}


def answerer_of(rows: int) -> circles.Answerer:
    model, encoder = ({"name": name, "backend": f"{__file__}:{name}", "revision": "1"} for name in ("Model", "Encoder"))
    return circles.Answerer(map(row, range(rows)), model, "rices", encoder=encoder, shots=8)


def timed(step: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """Milliseconds on the clock, and of CPU time."""
    clock, cpu = time.perf_counter(), time.process_time()
    step(*arguments)
    return 1000 * (time.perf_counter() - clock), 1000 * (time.process_time() - cpu)


def report(name: str, times: list[tuple[float, float]]) -> None:
    (clock, cpu), (_, slowest) = np.median(times, axis=0), np.max(times, axis=0)
    print(
        f"{name}: {clock:,.1f} ms on the clock, {cpu:,.1f} ms of CPU (median of {len(times)}; at most {slowest:,.1f})"
    )


def main(size: int, compares: bool) -> None:
    if not (file := Path(f"{size}.circles")).exists():
        answerer_of(size).save(file)
    queries, opened = [row(size + ADDED + number)["image"] for number in range(2 * ADDED)], []

    def open_and_select() -> None:
        opened[:] = [circles.Answerer.load(file, trust_code=True).warm_up()]
        opened[0].examples(queries[0], QUESTIONS[0])

    report("load, warm_up and the first examples", [timed(open_and_select) for _ in range(3)])
    (answerer,), adding, selecting = opened, [], []
    report("examples", [timed(answerer.examples, query, QUESTIONS[0]) for query in queries[ADDED:]])
    for new, query in zip(map(row, range(size, size + ADDED)), queries, strict=False):
        adding.append(timed(answerer.add, new["image"], new["answer"], new["question"]))
        selecting.append(timed(answerer.examples, query, QUESTIONS[0]))
    report("add", adding)
    report("examples, each just after an add", selecting)
    if compares:
        asked = [*queries[:ADDED], *(row(size + number)["image"] for number in range(ADDED))]
        ours, fresh = (
            [[(shown.picture, shown.answer) for shown in asker.examples(query, QUESTIONS[0])] for query in asked]
            for asker in (answerer, answerer_of(size + ADDED))
        )
        print(f"{sum(map(list.__eq__, ours, fresh))} of {len(asked)} selections equal those of a fresh Answerer")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--examples", type=int, default=100_000)
    parser.add_argument("--only-times", action="store_true", help="build no fresh Answerer to compare with")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(given.folder):
        main(given.examples, not given.only_times)
