"""Times `circles check` on 10,000 and on 100,000 small images, and again once they are known."""

import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image


def write_images(folder, count):
    buffer = io.BytesIO()
    Image.new("RGB", (32, 32)).save(buffer, "JPEG")
    for number in range(count):
        (label := folder / f"class {number % 100}").mkdir(parents=True, exist_ok=True)
        (label / f"{number}.jpg").write_bytes(buffer.getvalue() + str(number).encode())  # each file is different


def check(folder):
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "circles", "check", "images/"], cwd=folder, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder, "images"), count)
            print(f"{count:,} images: {check(folder)}; again: {check(folder)}", flush=True)
