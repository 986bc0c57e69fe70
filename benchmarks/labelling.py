"""How well `circles label` and `circles audit` keep their word, at 8 examples a class, and how fast `label` is."""

import argparse
import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import scale
import sets
from PIL import Image

from circles.cli import main
from circles.evaluation.calibration import calibration_error
from circles.labelling.audit import audit
from circles.labelling.labeller import Labeller
from circles.labelling.rows import UNLIKE
from circles.labelling.start import COVERAGE, REVIEW_BELOW, Start

DRAWS = 5


def labeller_of(data, images, cache, **settings):
    session = sets.session(data, "auto", cache, models=[], **settings)
    return Labeller._of(Start.read(images, session, session.cell.dataset, None, COVERAGE, REVIEW_BELOW))


def files(data, items):
    return [str(data.root / item.image) for item in items]


def trust(root, cache, encoders="default"):
    everything = {name: sets.dataset(root, name, cache) for name in sets.NAMES}
    rows, strangers = [], {}
    for name, data in everything.items():
        others = {other: files(dataset, dataset.queries[::2]) for other, dataset in everything.items() if other != name}
        for seed in range(DRAWS):
            settings = sets.ENCODERS[encoders] | {"per_class": 8, "seed": seed}
            results = labeller_of(data, files(data, data.queries), cache, **settings).results()
            for row, query in zip(results, data.queries, strict=True):
                facts = query.answer in row.candidates, len(row.candidates), bool(row.doubts), UNLIKE in row.doubts
                rows.append((name, row.confidence, row.label == query.answer, *facts))
            unlike = set(labeller_of(data, list(itertools.chain(*others.values())), cache, **settings).unlike())
            for other, images in others.items():
                strangers.setdefault((name, other), []).extend(image in unlike for image in images)
    table = pd.DataFrame(rows, columns=["set", "confidence", "right", "covered", "candidates", "marked", "unlike"])
    means = table.groupby("set", sort=False).mean()
    means["right if unmarked"] = table[~table["marked"]].groupby("set")["right"].mean()
    means["strangers unlike"] = [
        np.mean([np.mean(flags) for (taught, _), flags in strangers.items() if taught == name]) for name in means.index
    ]
    means["of the worst set"] = [
        min(np.mean(flags) for (taught, _), flags in strangers.items() if taught == name) for name in means.index
    ]
    print(f"{encoders} encoders\n{pd.concat([means, means.mean().to_frame('mean').T]).round(3).to_string()}")
    error = calibration_error(table["confidence"].to_numpy(), table["right"].to_numpy())
    print(f"All: calibration error {error:.3f}, {table[~table['marked']]['right'].mean():.1%} right if unmarked\n")


def recommended(root, cache):
    trust(root, cache, "recommended")


def swapped(root, cache):
    for name in sets.NAMES:
        data = sets.everything(root, name, cache)
        found = []
        for seed in range(DRAWS):
            chance, pool = random.Random(seed), list(data.pool)
            hit = chance.sample(range(len(pool)), len(pool) // 10)
            for row in hit:
                pool[row] = replace(
                    pool[row], answer=chance.choice([label for label in data.classes if label != pool[row].answer])
                )
            suspects = audit(sets.session(replace(data, pool=pool), "discriminant", cache)).suspects[: len(hit)]
            found.append(len({suspect.item.id for suspect in suspects} & {pool[row].id for row in hit}) / len(hit))
        clean = audit(sets.session(data, "discriminant", cache))
        print(f"{name}: {np.mean(found):.1%} of the top {len(hit)} suspects are swapped (at least {min(found):.1%})")
        print(f"  as it is: {len(clean.suspects)} suspects, outliers {[item.id for item in clean.outliers]}")
        print(f"  near-copies {[[item.image for item in group] for group in clean.near_copies]}")


def speed(root, cache, count=2000):
    """One run, with the time inside the encoder's calls taken as it goes."""
    from circles.models.encoder import Encoder

    photos = sorted(file for name in sets.NAMES for file in (root / name).rglob("*.jpg"))
    inside, backend = [], Encoder.backend.func

    def timed(encoder):
        loaded = backend(encoder)
        embed = loaded.embed_images

        def embed_images(images):
            started = time.perf_counter()
            vectors = embed(images)
            inside.append(time.perf_counter() - started)
            return vectors

        loaded.embed_images = embed_images
        return loaded

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.mkdir("new")
        for number in range(count):  # the images are saved anew, so that none is cached
            Image.open(photos[number % len(photos)]).convert("RGB").save(
                f"new/{number}.jpg", quality=90 - number // len(photos), comment=folder
            )
        options = ["--data", str(root / "trash"), "--config", f"cache_dir={cache}", "models=[]"]
        subprocess.run(
            [sys.executable, "-m", "circles", "label", "new/0.jpg", *options], check=True, capture_output=True
        )
        Encoder.backend.func, started = timed, time.perf_counter()
        main(["label", "new", *options])
        spent = time.perf_counter() - started
    print(f"{count:,} photos: {spent:.0f} s, {spent / sum(inside):.2f} times the encoder's {sum(inside):.0f} s")


def phone(root, cache, count=100):
    """The same photos at 24 megapixels and at 500 pixels. The large ones get grain, which is what costs a decoder."""
    photos = random.Random(0).sample(sorted((root / "trash").rglob("*.jpg")), count)
    grain = Image.effect_noise((6000, 4000), 24).convert("RGB")
    options = ["--data", str(root / "trash"), "--config", f"cache_dir={cache}", "models=[]"]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in ("large", "small"):
            os.mkdir(name)
        for number, photo in enumerate(photos):
            large = Image.blend(Image.open(photo).convert("RGB").resize(grain.size), grain, 0.12)
            large.save(f"large/{number}.jpg", quality=92, comment=folder)
            large.resize((500, 333), reducing_gap=2).save(f"small/{number}.jpg", quality=92, comment=folder)
        print(f"A large photo has about {os.path.getsize('large/0.jpg') / 1e6:.1f} MB.")
        labels = {}
        for name in ("small/0.jpg", "small", "large"):  # the first run embeds the pool, and imports the libraries
            started, cpu = time.perf_counter(), time.process_time()
            with contextlib.redirect_stdout(None):
                main(["label", name, "--out", output := f"{len(labels)}.csv", *options])
            print(f"{name}: {time.perf_counter() - started:.1f} s, and {time.process_time() - cpu:.1f} CPU seconds")
            labels[name] = pd.read_csv(output).sort_values("image")["label"].to_numpy()
    print(f"Equal labels: {(labels['small'] == labels['large']).sum()} of {count}")


def memory(root, cache):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        scale.write_images("pool", 400)
        for count in (2_000, 20_000):
            scale.write_images(f"new{count}", count)
            fake = f"encoder={json.dumps(scale.FAKES['encoder'])}"
            print(
                f"{count:,} images:",
                scale.command("label", f"new{count}", "--data", "pool", "--config", fake, "models=[]"),
            )


def growth(root, cache):
    """Many classes, a large audit, and many files of one name, with a fake encoder as wide as SigLIP."""
    wide = {"name": "wide", "backend": f"{Path(__file__).absolute().with_name('wide_encoder.py')}:Encoder"}
    options = ["--config", f"encoder={json.dumps(wide)}", "models=[]"]
    chance = np.random.default_rng(0)

    def write(files, looks):
        for number, file in enumerate(map(Path, files)):
            file.parent.mkdir(parents=True, exist_ok=True)
            pixels = chance.normal(looks[number % len(looks)], 50).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(file)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        looks = chance.normal(128, 18, (1000, 16, 16, 3))
        write((f"many/class {number % 1000}/{number}.png" for number in range(5000)), looks)
        write((f"new/{number}.png" for number in range(1000)), looks)
        for run in ("first run", "warm"):
            print(f"1,000 classes, {run}:", scale.command("label", "new", "--data", "many", *options), flush=True)
        write((f"large/class {number % 100}/{number}.png" for number in range(20_000)), looks[:100])
        print("audit of 20,000 images:", scale.command("audit", "large", *options), flush=True)
        for count in (1000, 4000):
            write((f"{count}/{number}/image.png" for number in range(count)), looks[:2])
            words = ["label", str(count), "--classes", "a,b", "--folders", f"sorted {count}", *options]
            print(f"--folders with {count:,} files of one name:", scale.command(*words), flush=True)


PARTS = {part.__name__: part for part in (trust, recommended, swapped, speed, phone, memory, growth)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("root", type=Path, help=f"the folder that holds {', '.join(sets.NAMES)}")
    parser.add_argument("--cache-dir", type=Path, default=Path("cache"))
    arguments = parser.parse_args()
    PARTS[arguments.part](arguments.root.resolve(), arguments.cache_dir.resolve())
