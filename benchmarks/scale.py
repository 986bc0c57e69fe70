"""Times what does not depend on a model, at the paper's size and at ten times that."""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from PIL import Image

import circles
from circles.storage.cache import ENTRY, Cache
from circles.storage.hashing import digest

TESTS = Path(__file__).resolve().parents[1] / "tests"
FAKES = {
    "models": [{"name": "fake", "backend": "fakes:Model"}],
    "encoder": {"name": "pixels", "backend": "fakes:Encoder"},
}
POOL, QUERIES, WIDTH = 20_523, 4_319, 1_024  # VizWiz
PRODUCTS = {"rices": 1, "muier": 2, "mmices": 2, "circles": 3}  # matrix products of all queries with the pool


def seconds(action, *arguments, repeats=3, **keywords):
    """The best of some repeats."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action(*arguments, **keywords)
        times.append(time.perf_counter() - started)
    return min(times)


def command(*arguments):
    """The time of a `circles` command, and the peak memory of its largest process."""
    started = time.perf_counter()
    with open("output", "w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "circles", *arguments],
            stdout=output,
            stderr=output,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), str(TESTS.parent / "src")])},
        )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(Path("output").read_text()[-3000:])
    spent, busy = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return f"{spent:.1f} s, {busy:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB"


def write_images(folder, count):
    chance = np.random.default_rng(0)
    for number in range(count):
        (label := Path(folder, f"class {number % 100}")).mkdir(parents=True, exist_ok=True)
        buffer = io.BytesIO()
        Image.fromarray(chance.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(buffer, "JPEG")
        (label / f"{number}.jpg").write_bytes(buffer.getvalue())


def check():
    for count in (10_000, 100_000):
        write_images(f"images{count}", count)
        first, second = (command("check", f"images{count}/") for _ in range(2))
        print(f"circles check, {count:,} images: {first}; again: {second}")


def plan():
    targets = ("tables", "figures", "report", "results/comparison.csv")
    first, second = (command("run", *targets, "--configfile", "paper", "--dry-run") for _ in range(2))
    print(f"Dry run of every target of paper.yaml: {first}; again: {second}")
    Path("fakes.json").write_text(json.dumps(FAKES))
    for target in (("table1",), targets[:3]):
        command("run", *target, "--configfile", "fakes.json")
        print(f"A second run of the demo's {' '.join(target)}:", command("run", *target, "--configfile", "fakes.json"))


def workflow():
    """A CIRCLES cell with the tests' fake model, so that only the workflow's own cost shows."""
    for times in (1, 10):
        write_images(f"images{times}", times * (POOL + QUERIES))
        data = {"path": f"images{times}", "holdout": QUERIES / (POOL + QUERIES)}
        settings = {"datasets": [data], "methods": ["circles"], "shots": 32, "shards": 6}
        Path("scale.json").write_text(json.dumps(FAKES | settings))
        print(f"A CIRCLES cell, {times} times VizWiz's size:", command("run", "--configfile", "scale.json"))


def cache():
    store = Cache(Path("cache"), "replies", "model")
    keys = [digest(number) for number in range(750)]
    for key in keys:
        store.put(key, b'["Laysan_Albatross", 11000, 6, false]')
    for number in range(1333):  # the other jobs' indexes; their values are never read
        (store.folder / f"{number}.index").write_bytes(np.random.default_rng(number).bytes(750 * ENTRY.itemsize))
    spent = seconds(lambda: Cache(Path("cache"), "replies", "model").get_many(keys))
    print(f"Opening a million replies in 1,334 files, and reading 750: {spent:.2f} s")


def retrieval():
    chance = np.random.default_rng(0)

    def vectors(count):
        return circles.Vectors(*(chance.standard_normal((count, WIDTH), np.float32) for _ in range(2)))

    queries, pool = vectors(QUERIES), vectors(POOL)
    settings = {"shots": 32, "captions": vectors(QUERIES).image[:, None]}
    product = seconds(np.matmul, queries.image, pool.image.T, out=np.zeros((QUERIES, POOL), np.float32))
    print(f"One bare product: {product:.2f} s")
    for method, count in PRODUCTS.items():
        spent = seconds(circles.select, method, pool, queries, **settings)
        print(f"{method}: {spent:.2f} s, {spent / (count * product):.2f} times its {count} bare product(s)")
    for searched in (pool, vectors(10 * POOL)):
        spent = seconds(circles.select, "rices", searched, queries, shots=32, repeats=2)
        tracemalloc.start()
        circles.select("rices", searched, queries, shots=32)
        memory = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"rices, pool of {len(searched):,}: {spent:.1f} s, {memory:.0f} MB beyond the vectors")


# The benchmarks that start commands come first: a child's peak memory starts at this process's.
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (check, plan, workflow, cache, retrieval)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, action="append")
    sys.stdout.reconfigure(line_buffering=True)
    for name in parser.parse_args().only or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            BENCHMARKS[name]()
