"""Examples that come in runs: crops and exposures of a few photos, as a camera above a production line gives them."""

import random
from pathlib import Path

from PIL import Image, ImageEnhance

PHOTOS, VARIANTS = 5, 4  # a class has that many runs to draw from, and a run has that many images beside its photo


def write(data, folder: Path) -> dict[str, list[list[Path]]]:
    """Each class's runs, made from photos of the pool. A file's name starts with its run's number and `_`."""
    runs = {}
    for number, label in enumerate(data.classes):
        photos = sorted(item.image for item in data.pool if item.answer == label)
        chosen = random.Random(label).sample(photos, min(PHOTOS, len(photos)))
        runs[label] = [_run(data.root / photo, folder / f"{number}-{place}") for place, photo in enumerate(chosen)]
    return runs


def _run(photo: Path, stem: Path) -> list[Path]:
    files, chance = [Path(f"{stem}_{variant}.jpg") for variant in range(VARIANTS + 1)], random.Random(stem.name)
    if not files[-1].exists():
        stem.parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(photo).convert("RGB")
        for file in files:
            side = chance.uniform(0.7, 0.95)
            left, top = (chance.uniform(0, 1 - side) for _ in range(2))
            box = [left * image.width, top * image.height, (left + side) * image.width, (top + side) * image.height]
            ImageEnhance.Brightness(image.crop(box)).enhance(chance.uniform(0.6, 1.4)).save(file, quality=92)
    return files
