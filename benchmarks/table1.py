"""Times a cold Table 1, and one further cell, against a baseline that works like the authors' release.

python benchmarks/table1.py CUB_ROOT [--classes 4] [--per-class 10] [--dtype float32]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from circles.datasets import cub

HERE = Path(__file__).resolve().parent
METHODS = ["none", "random", "rices", "muier", "mmices", "circles"]


def write_sample(root, folder, classes, per_class):
    """As many queries as pool images, in the data set's own order."""
    dataset = cub.read(root)
    lines = ["image,label,split"]
    for split, items in (("train", dataset.pool), ("test", dataset.queries)):
        for label in dataset.classes[:classes]:
            lines += [f'"{root / item.image}",{label},{split}' for item in items if item.answer == label][:per_class]
    (folder / "birds.csv").write_text("\n".join(lines))


class Side:
    """One contestant: it runs commands, and adds up their time and what the meter counted."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def run(self, commands):
        log = self.folder / "meter.jsonl"
        log.write_text("")
        environment = os.environ | {"METER": str(log), "PYTHONPATH": str(HERE / "metered")}
        started = time.perf_counter()
        for command in commands:
            done = subprocess.run(
                [sys.executable, *map(str, command)], cwd=self.folder, env=environment, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(done.stderr)
        seconds = time.perf_counter() - started
        events = [json.loads(line) for line in log.read_text().splitlines()]
        totals = Counter()
        for event in events:
            totals.update({key: value for key, value in event.items() if key != "image"})
        return totals | Counter(
            seconds=seconds, distinct_images=len({event["image"] for event in events if "image" in event})
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=lambda text: Path(text).resolve())
    parser.add_argument("--classes", type=int, default=4)
    parser.add_argument("--per-class", type=int, default=10)
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_sample(arguments.root, folder, arguments.classes, arguments.per_class)
        config = folder / "config.json"
        settings = {
            "datasets": [{"path": "birds.csv", "question": cub.QUESTION}],
            "models": [{"name": "smolvlm-256m", "dtype": arguments.dtype}],
            "experiments": {"scarcity": {"removed": [0.25], "methods": ["circles"]}},
        }
        config.write_text(json.dumps(settings))
        ours, baseline = Side(folder / "circles"), Side(folder / "baseline")
        contests = {
            "Cold Table 1": ("results/table1.long.csv", [(method, 0) for method in METHODS]),
            "A further cell": ("results/figure4.csv", [("circles", 0.25)]),
        }
        for title, (target, cells) in contests.items():
            fast = ours.run([["-m", "circles", "run", target, "--configfile", config, "--cores", 8]])
            slow = baseline.run([HERE / "baseline.py", config, method, removed] for method, removed in cells)
            report(title, fast, slow, *agreement(ours.folder, target, baseline.folder))


def agreement(ours, table, baseline):
    import pandas as pd

    same = total = 0
    for row in pd.read_csv(ours / table).query("metric == 'acc'").itertuples():
        theirs = json.loads((baseline / f"{row.method}-{getattr(row, 'removed', 0)}.json").read_text())
        for record in map(json.loads, (ours / row.predictions).read_text().splitlines()):
            same, total = same + (record["prediction"] == theirs[record["id"]]), total + 1
    return same, total


def report(title, fast, slow, same, total):
    print(f"\n{title:32}{'baseline':>10}{'circles':>10}")
    for key in (
        "seconds",
        "vision_seconds",
        "language_seconds",
        "encoder_seconds",
        "image_encodings",
        "distinct_images",
        "model_calls",
        "prompt_tokens",
        "tokens_computed",
    ):
        print(f"{key.replace('_', ' '):32}{slow[key]:10,.0f}{fast[key]:10,.0f}")
    floor = fast["vision_seconds"] + fast["language_seconds"] + fast["encoder_seconds"]
    print(
        f"{slow['seconds'] / fast['seconds']:.2f} times as fast, and {fast['seconds'] / floor:.2f} times its floor "
        f"of {floor:.0f} s."
    )
    print(f"{same} of {total} answers are equal.", flush=True)


if __name__ == "__main__":
    main()
