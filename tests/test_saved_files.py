"""The container in which an Answerer or a Labeller is saved."""

import io
import zipfile

import numpy as np
import pytest

from circles.errors import CirclesError
from circles.storage import saved_files
from circles.storage.saved_files import Saved

SAVED = Saved({"text": "é"}, {"vectors": np.eye(3, dtype=np.float32)}, {"a": b"first", "b": b"second"})


def write(file, kind="Answerer", saved=SAVED):
    saved_files.write(saved_files.output(file, kind, file.parent / "cache"), kind, saved)
    return file


def test_a_saved_file_reads_back_and_outlives_its_replacement(tmp_path):
    read = saved_files.read(write(tmp_path / "a.circles"), "Answerer")
    write(tmp_path / "a.circles", saved=Saved({}, {}, {"a": b"other"}))
    assert read.content == SAVED.content and dict(read.pictures) == SAVED.pictures
    assert (read.arrays["vectors"] == np.eye(3)).all()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.circles", "cache"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:200], "cut off or damaged"),
        (lambda data: data[:-1], "cut off or damaged"),
        (lambda data: data.replace("é".encode(), b"ee"), "cut off or damaged"),
        (lambda data: data.replace(np.float32(1).tobytes(), np.float32(2).tobytes()), "cut off or damaged"),
        (lambda data: b"", "is no saved Answerer"),
        (lambda data: b"image,label\n", "is no saved Answerer"),
        (lambda data: data.replace(b"Answerer", b"Labeller"), "Open it with circles.Labeller.load"),
        (lambda data: data.replace(b"format-1", b"format-9"), "later release"),
    ],
)
def test_a_file_that_cannot_be_opened_gets_its_reason(tmp_path, change, message):
    file = write(tmp_path / "a.circles")
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(CirclesError, match=message):
        saved_files.read(file, "Answerer")


def test_a_pickled_array_is_refused(tmp_path):
    file, pickled = write(tmp_path / "a.circles"), io.BytesIO()
    np.save(pickled, np.array([{}], object))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("more.npy", pickled.getvalue())
    with pytest.raises(CirclesError, match="damaged"):
        saved_files.read(file, "Answerer")


def test_saving_replaces_neither_a_foreign_file_nor_the_other_kind(tmp_path):
    (tmp_path / "mine.zip").write_text("mine")
    with pytest.raises(CirclesError, match="circles did not write it"):
        write(tmp_path / "mine.zip")
    with pytest.raises(CirclesError, match="holds a saved Labeller"):
        write(write(tmp_path / "a.circles", "Labeller"))
