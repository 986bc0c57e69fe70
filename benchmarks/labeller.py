"""How few answers the labeller needs, and whether it keeps its promises."""

import argparse
import csv
import logging
import random
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import runs
import sets

import circles

ANSWERS_PER_CLASS = (1, 2, 4)
RUN = r"([^/_]+)_[^/]*$"  # captures the run from the name of a file of `runs`


def truth_of(data, items):
    return {str(data.root / item.image): item.answer for item in items}


def by_class(truth):
    return {label: [file for file in truth if truth[file] == label] for label in sorted(set(truth.values()))}


def accuracy(labeller, truth):
    return 100 * np.mean([row.label == truth[row.image] for row in labeller.results()])


def answers(root, cache, draws):
    """A folder starts with class names. A simulated person answers in rounds of half the number of classes."""
    rows = []
    for name in sets.NAMES:
        data = sets.everything(root, name, cache)
        truth = truth_of(data, data.pool)
        for draw, folder in ((draw, folder) for draw in draws for folder in ("even", "uneven")):
            chance, classes = random.Random(draw), by_class(truth)
            kept = np.geomspace(1, 0.1 if folder == "uneven" else 1, len(classes)).tolist()
            shares = zip(classes.values(), chance.sample(kept, len(kept)), strict=True)
            files = [file for own, share in shares for file in chance.sample(own, round(0.9 * share * len(own)))]
            labeller = circles.Labeller(files, classes=list(classes), cache_dir=cache)
            for order in ("suggested", "random"):
                waiting = chance.sample(files, len(files))
                for image in labeller.answers:
                    labeller.undo(image)
                for half_rounds in range(1, 2 * max(ANSWERS_PER_CLASS) + 1):
                    count = half_rounds * len(classes) // 2 - len(labeller.answers)
                    asked = labeller.suggest(count) if order == "suggested" else [waiting.pop() for _ in range(count)]
                    labeller.answer_many({image: truth[image] for image in asked})
                    if half_rounds / 2 in ANSWERS_PER_CLASS:
                        rows.append((name, order, folder, half_rounds // 2, accuracy(labeller, truth)))
    table = pd.DataFrame(rows, columns=["set", "order", "folder", "answers", "accuracy"])
    for index in (["order"], ["set", "order"]):
        print(table.pivot_table("accuracy", index, ["folder", "answers"]).round(1).to_string())


def write_table(file, rows, header=("image", "label")):
    with open(file, "w", newline="") as table:
        csv.writer(table).writerows([header, *rows])
    return file


def conditions(data, made_runs, chance, folder, cache):
    """For each condition, the labeller's keywords and the images to label."""
    pool, queries = by_class(truth_of(data, data.pool)), list(truth_of(data, data.queries))

    def drawn(count, rare=None):
        rows = [
            (file, label) for label, own in pool.items() for file in chance.sample(own, 2 if label == rare else count)
        ]
        return write_table(folder / "examples.csv", rows)

    yield "random", {"data": drawn(8)}, queries
    yield "few", {"data": drawn(3)}, queries
    rows = [(file, label) for label, own in made_runs.items() for run in chance.sample(own, 3) for file in run]
    yield "runs, with group", {"data": write_table(folder / "runs.csv", rows), "group": RUN}, queries
    yield "runs, no group", {"data": folder / "runs.csv", "group": "none"}, queries
    yield "rare class", {"data": drawn(15, chance.choice(list(pool)))}, queries
    examples = drawn(4)
    unused = sorted({file for own in pool.values() for file in own} - set(pd.read_csv(examples)["image"]))
    columns = ("image", "label", "confidence", "candidates", "review", "reason", "content_hash")
    guesses = [
        (row.image, row.label, row.confidence, "|".join(row.candidates), row.review, row.reason, row.content_hash)
        for row in circles.Labeller(unused, data=examples, cache_dir=cache).results()
    ]
    yield "guesses fed back", {"data": [examples, write_table(folder / "labels.csv", guesses, columns)]}, queries
    if data.root.name == "grocery":  # its test photos are from other visits to the shops than its training photos
        yield "own split", {"data": drawn(15)}, queries


def promises(root, cache, draws):
    rows = []
    for name in sets.NAMES:
        data = sets.dataset(root, name, cache)
        truth, made_runs = truth_of(data, data.queries), runs.write(data, cache / "runs" / name)
        for draw in draws:
            with tempfile.TemporaryDirectory() as folder:
                for condition, keywords, files in conditions(data, made_runs, random.Random(draw), Path(folder), cache):
                    summary = circles.Labeller(files, **keywords, cache_dir=cache).summary()
                    right = np.mean([row.label == truth[row.image] for row in summary.rows])
                    covered = np.mean([truth[row.image] in row.candidates for row in summary.rows])
                    estimate = summary.expected_accuracy
                    rows.append(
                        {
                            "condition": condition,
                            "set": name,
                            "promises nothing": estimate is None and summary.coverage is None,
                            "right": right,
                            "estimate": estimate,
                            "off by": None if estimate is None else abs(estimate - right),
                            "in interval": None if estimate is None else float(summary.low <= right <= summary.high),
                            "coverage": covered if summary.coverage else None,
                            "candidates": np.mean([len(row.candidates) for row in summary.rows]) / 100,
                        }
                    )
    table = pd.DataFrame(rows)
    for index in (["condition"], ["condition", "set"]):
        print((100 * table.groupby(index).mean(numeric_only=True)).round(1).to_string())


PARTS = {"answers": (answers, 6), "promises": (promises, 10)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("root", type=Path, help=f"the folder that holds {', '.join(sets.NAMES)}")
    parser.add_argument("--cache-dir", type=Path, default=Path("cache"))
    parser.add_argument("--first-draw", type=int, default=0)
    parser.add_argument("--draws", type=int, help="default: 6 for answers, and 10 for promises")
    arguments = parser.parse_args()
    logging.getLogger("circles").setLevel(logging.ERROR)
    part, count = PARTS[arguments.part]
    draws = range(arguments.first_draw, arguments.first_draw + (arguments.draws or count))
    part(arguments.root.resolve(), arguments.cache_dir.resolve(), draws)
