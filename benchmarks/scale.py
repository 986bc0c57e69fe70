"""Times retrieval, the cache, `circles check` and planning at the paper's size and at ten times that.

python benchmarks/scale.py [retrieval] [cache] [check] [plan] [workflow]
"""

import contextlib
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
from circles.hashing import digest
from circles.store.cache import ENTRY, Cache

TESTS = Path(__file__).resolve().parents[1] / "tests"
POOL, QUERIES, WIDTH = 20_523, 4_319, 1_024  # VizWiz


def seconds(action, *arguments, **keywords):
    started = time.perf_counter()
    action(*arguments, **keywords)
    return time.perf_counter() - started


def command(*arguments):
    """Seconds, and the peak memory in MB of the largest process."""
    started = time.perf_counter()
    tests = {"PYTHONPATH": str(TESTS)}
    process = subprocess.Popen(
        [sys.executable, "-m", "circles", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | tests,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def retrieval():
    chance = np.random.default_rng(0)

    def vectors(count):
        return circles.Vectors(*(chance.standard_normal((count, WIDTH), np.float32) for _ in range(2)))

    queries = vectors(QUERIES)
    for size in (POOL, 10 * POOL):
        pool = vectors(size)
        if size == POOL:
            product = min(seconds(np.matmul, queries.image, pool.image.T) for _ in range(2))
        for method, products in (("rices", 1), ("muier", 2), ("mmices", 2), ("circles", 3))[: 4 if size == POOL else 1]:
            settings = {"shots": 32, "captions": queries.question[:, None]}
            spent = seconds(circles.select, method, pool, queries, **settings)
            print(
                f"{method}, pool of {size:,}: {spent:.1f} s, {spent / (products * product * size / POOL):.2f} times "
                "its bare products"
            )
        tracemalloc.start()
        circles.select("rices", pool, queries.take(list(range(1700))), shots=32)
        print(f"rices, pool of {size:,}: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB beyond the vectors")
        tracemalloc.stop()


def cache():
    store = Cache(Path("cache"), "replies", "model")
    keys = [digest(number) for number in range(750)]
    for key in keys:
        store.put(key, b'["Laysan_Albatross", 11000, 6, false]')
    for number in range(1333):  # the other jobs' indexes; their values are never read
        (store.folder / f"{number}.index").write_bytes(np.random.default_rng(number).bytes(750 * ENTRY.itemsize))
    spent = seconds(lambda: Cache(Path("cache"), "replies", "model").get_many(keys))
    print(f"Opening a million replies in 1,334 files, and reading 750: {spent:.2f} s")


def write_images(folder, count):
    chance = np.random.default_rng(0)
    for number in range(count):
        (label := Path(folder, f"class {number % 100}")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(chance.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(label / f"{number}.jpg")


def check():
    for count in (10_000, 100_000):
        write_images(f"images{count}", count)
        first, second = (command("check", f"images{count}/") for _ in range(2))
        print(f"circles check, {count:,} images: {first}; again: {second}")


def plan():
    print(
        "Dry run of every target of paper.yaml:",
        command("run", "tables", "figures", "report", "results/comparison.csv", "--configfile", "paper", "-n"),
    )


def workflow():
    """A CIRCLES cell with the tests' fake model, so that only the workflow's own cost shows."""
    fakes = {
        "models": [{"name": "fake", "backend": "fakes:Model"}],
        "encoder": {"name": "pixels", "backend": "fakes:Encoder"},
    }
    for count in (POOL + QUERIES, 10 * (POOL + QUERIES)):
        write_images(f"images{count}", count)
        data = {"path": f"images{count}", "holdout": QUERIES / (POOL + QUERIES)}
        Path("scale.json").write_text(
            json.dumps(fakes | {"datasets": [data], "methods": ["circles"], "shots": 32, "shards": count // 24_000 * 6})
        )
        print(f"A CIRCLES cell on {count:,} images:", command("run", "--configfile", "scale.json"), flush=True)


if __name__ == "__main__":
    for benchmark in (retrieval, cache, check, plan, workflow):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                benchmark()
