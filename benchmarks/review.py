"""Measures `circles review`.

python benchmarks/review.py speed       the time to the next image, and the server's memory, with a fake encoder
python benchmarks/review.py stopping    how often the interval holds, for a simulated classifier
python benchmarks/review.py photos --data DIR --cache DIR    the same and the advice to stop, on real photos
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
import zlib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))
WIDTH, SIDE = 768, 16


class Encoder:
    """As wide as SigLIP. An image's vector is its pixels, and a name's is a noisy copy of its class's pattern."""

    def embed_images(self, images):
        return [np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BOX), float).ravel() - 127.5 for image in images]

    def embed_texts(self, texts):
        numbers = [int("".join(filter(str.isdigit, text)) or 0) for text in texts]
        noises = [np.random.default_rng(zlib.crc32(text.encode())).normal(0, 40, WIDTH) for text in texts]
        return [pattern(number) + noise for number, noise in zip(numbers, noises, strict=True)]


def pattern(number):
    return np.random.default_rng(number).normal(0, 12, WIDTH)


def speed(arguments):
    """A person answers rightly, and one time in four does so at once, while the progress is still being computed."""
    folder = arguments.folder or Path(tempfile.mkdtemp())
    (folder / "new").mkdir(parents=True, exist_ok=True)
    for number in range(len(os.listdir(folder / "new")), arguments.images):
        pixels = 127.5 + pattern(number % arguments.classes) + np.random.default_rng([1, number]).normal(0, 40, WIDTH)
        small = Image.fromarray(pixels.clip(0, 255).astype(np.uint8).reshape(SIDE, SIDE, 3))
        small.resize((32, 32), Image.Resampling.NEAREST).save(folder / f"new/{number}.png")
    for file in folder.glob("labels*"):
        file.unlink()
    command = [sys.executable, "-m", "circles", "review", "new", "--config", "models=[]"]
    command += ["encoder={name: wide, backend: 'review:Encoder'}"]
    command += ["--classes", ",".join(f"class {number}" for number in range(arguments.classes))]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            times = answer_all(server, arguments)
        finally:
            server.terminate()
            server.stdout.read()
            usage = os.wait4(server.pid, 0)[2]
    print(f"{arguments.images:,} images, {arguments.classes} classes, {arguments.answers} answers")
    print("| Seconds | Median | 95th percentile | Longest |")
    for name, values in times.items():
        print(f"| {name} |", " | ".join(f"{value:.3f}" for value in np.percentile(values, [50, 95, 100])), "|")
    print(f"The server's peak memory, writing the outputs included: {usage.ru_maxrss / 1024:.0f} MB")


def answer_all(server, arguments):
    base, token = server.stdout.readline().strip().split("/?")
    opener, process = urllib.request.build_opener(urllib.request.ProxyHandler({})), psutil.Process(server.pid)

    def fetch(path, content=None):
        sent = None if content is None else json.dumps(content).encode()
        with opener.open(f"{base}/{path}?{token}", sent) as reply:
            return reply.read() if content is None else json.load(reply)

    def next_card():
        (card,) = fetch("show", {"view": "next"})["screen"]["cards"]
        fetch(f"pictures/large/{card['picture']}")
        return card

    def now():
        return np.array([time.perf_counter(), sum(process.cpu_times()[:2])])

    card, times = next_card(), defaultdict(list)
    with ThreadPoolExecutor(1) as background:
        for number in range(arguments.answers):
            start, progress = now(), background.submit(fetch, "progress", {})
            if is_patient := number % 4 != number // 4 % 4:
                progress.result()
                times["The progress"].append(now() - start)
            else:
                time.sleep(0.02)
            label, answered = f"class {int(Path(card['name']).stem) % arguments.classes}", now()
            fetch("decide", {"decisions": [{"id": card["id"], "label": label, "seen": 0}]})
            card = next_card()
            times["The next image" if is_patient else "The next image, during the progress"].append(now() - answered)
            progress.result()
    return {
        f"{name}, {unit}": np.array(values)[:, column]
        for name, values in times.items()
        for column, unit in enumerate(("clock", "CPU"))
    }


def stopping(arguments):
    from simulated_review import STOPPING_RULES, coverage

    from circles.evaluation.spot_checks import SpotCheck, measure

    for name, rule in STOPPING_RULES.items():
        print(f"Stopping when {name}: the interval holds in {coverage(rule, arguments.runs):.1%}", flush=True)
    for images in (200, 2000, 1_000_000):
        checks = [SpotCheck(number % 10 > 0, images - number) for number in range(100)]
        measured = measure(checks, images - 100, images)
        print(f"90 of 100 checks right, of {images:,} images: {100 * (measured.high - measured.low):.1f} points wide")


def photos(arguments):
    """A person follows the page from class names alone, and looks at the progress after every ten answers."""
    import sets

    import circles

    logging.disable(logging.WARNING)
    print("| Set | Runs in which the interval always held | Advised to stop | After answers | At accuracy |", end=" ")
    print("Gain of the next 20 answers |")
    for name in arguments.sets:
        data = sets.everything(arguments.data, name, arguments.cache)
        truth = {str(data.root / item.image): item.answer for item in data.pool}
        held, stops = 0, []
        for seed in range(arguments.runs):
            labeller = circles.Labeller(list(truth), data.classes, cache_dir=arguments.cache, models=[], seed=seed)
            looks = list(follow(labeller, truth, arguments.answers))
            intervals = [(accuracy, progress["accuracy"]) for accuracy, progress in looks if progress["accuracy"]]
            held += all(said["low"] - 1e-9 <= accuracy <= said["high"] + 1e-9 for accuracy, said in intervals)
            advised = [look for look, (_, progress) in enumerate(looks[:-2]) if "hardly" in progress["advice"]]
            for look in advised[:1]:
                stops.append((10 * look, 100 * looks[look][0], 100 * (looks[look + 2][0] - looks[look][0])))
        means = " | ".join(f"{mean:.1f}" for mean in np.mean(stops, 0)) if stops else " | | "
        print(f"| {name} | {held} of {arguments.runs} | {len(stops)} | {means} |", flush=True)


def follow(labeller, truth, most_answers):
    """Yields the true accuracy and the page's progress, until 20 answers after the advice to stop."""
    from circles.labelling.review.of_labels import LabelReview
    from circles.labelling.review.screens import Choice, ShowRequest

    right, last = np.array([truth[image] for image in labeller.images]), most_answers
    with tempfile.TemporaryDirectory() as folder:
        review = LabelReview(labeller, Path(folder, "labels.csv"), Path(folder, "cache"), list)
        with closing(review.journal):
            for answers in range(len(review.ids)):
                if answers % 10 == 0:
                    progress = review.progress()
                    yield np.mean(np.array(labeller.guesses()) == right), progress
                    last = min(last, answers + 20) if "hardly" in progress["advice"] else last
                if answers == last:
                    return
                (card,) = review.show(ShowRequest("next"))["screen"].cards
                review.decide([Choice(card.id, truth[card.name], 0)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("speed")
    command.add_argument("--images", type=int, default=20_000)
    command.add_argument("--classes", type=int, default=100)
    command.add_argument("--answers", type=int, default=400)
    command.add_argument("--folder", type=Path, help="keeps the images and the cache for another run")
    command.set_defaults(run=speed)
    command = commands.add_parser("stopping")
    command.add_argument("--runs", type=int, default=1000)
    command.set_defaults(run=stopping)
    command = commands.add_parser("photos")
    command.add_argument("--data", type=Path, required=True, help="holds cub, grocery, trash and clothing")
    command.add_argument("--cache", type=Path, required=True)
    command.add_argument("--sets", nargs="+", default=["cub", "grocery", "trash", "clothing"])
    command.add_argument("--runs", type=int, default=5)
    command.add_argument("--answers", type=int, default=200)
    command.set_defaults(run=photos)
    parsed = parser.parse_args()
    parsed.run(parsed)
