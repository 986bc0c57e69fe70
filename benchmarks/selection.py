"""Times results/selection.csv for six selectors at the size of CUB, with made-up vectors that are already stored.

python benchmarks/selection.py [--keep FOLDER]
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

POOL, QUERIES, CLASSES, WIDTH, SHOTS = 5_994, 5_794, 200, 1_024, 32
METHODS = ["random", "rices", "muier", "mmices", "diverse", "dpp"]


class Encoder:
    """An image's vector is the centre of its class, which its first pixel names, plus noise."""

    def __init__(self):
        self.centres = np.random.default_rng(0).normal(size=(CLASSES, WIDTH))

    def embed_images(self, images):
        return [self.centres[image.getpixel((0, 0))[0]] + 3 * noise(image.tobytes()) for image in images]

    def embed_texts(self, texts):
        return [noise(text.encode()) for text in texts]


def noise(content):
    return np.random.default_rng(zlib.crc32(content)).normal(size=WIDTH)


def write_images(folder):
    chance = np.random.default_rng(0)
    for split, count in (("train", POOL), ("test", QUERIES)):
        for number in range(count):
            pixels = chance.integers(256, size=(32, 32, 3), dtype=np.uint8)
            pixels[0, 0, 0] = label = number % CLASSES
            (file := folder / split / f"class {label}" / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(file)


def run(**settings):
    """Makes the table, and returns the seconds on the clock and those of the CPUs."""
    config = {"datasets": ["birds/"], "models": [], "encoder": {"name": "made-up", "backend": "selection:Encoder"}}
    Path("config.json").write_text(json.dumps(config | settings))
    search_path = os.pathsep.join(filter(None, [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]))
    started, busy = time.perf_counter(), cpu_seconds()
    subprocess.run(
        [sys.executable, "-m", "circles", "run", "results/selection.csv", "--configfile", "config.json"],
        env=os.environ | {"PYTHONPATH": search_path},
        check=True,
    )
    return time.perf_counter() - started, cpu_seconds() - busy


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is not deleted")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := arguments.keep or Path(temporary, "work")).mkdir()
        with contextlib.chdir(folder):
            write_images(Path("birds"))
            run(methods=["muier"], shots=1)  # stores the vectors of the images and the questions
            seconds, busy = run(methods=METHODS, shots=SHOTS)
    print(f"{len(METHODS)} selectors, {QUERIES:,} queries, {SHOTS} examples: {seconds:.0f} s, {busy:.0f} s of CPU")


if __name__ == "__main__":
    main()
