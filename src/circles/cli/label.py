"""`circles label`: a label and a confidence for each of many images."""

import json
import os
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from circles.cli import label_outputs, options
from circles.errors import CirclesError
from circles.findings import clipped
from circles.images.drafts import DRAFTS
from circles.labelling import saving
from circles.labelling.class_folders import ClassFolders
from circles.labelling.embedded import CLASSIFIER
from circles.labelling.folder import list_images
from circles.labelling.labeller import Labeller, require_shares
from circles.labelling.offline_page import PAGE, Doubt, write_page
from circles.labelling.start import COVERAGE, REVIEW_BELOW, Start
from circles.labelling.summary import Summary
from circles.migrations.labels import adopt
from circles.storage.files import remove_abandoned_drafts
from circles.storage.outputs import Output, require_writable

MOST_ON_A_PAGE = 2000


def main(arguments: Namespace) -> int:
    with Outputs(arguments) as outputs:
        # No other method can be saved without the photos.
        labeller = labeller_of(arguments, outputs.files, CLASSIFIER if arguments.save else "auto")
        answers = arguments.out.with_name(f"{arguments.out.stem}-answers.csv")
        lines = [*outputs.write(labeller), *label_outputs.unused_answers(answers, arguments.data)]
        print(clipped("\n".join(lines), 1000))
    return 0


def labeller_of(arguments: Namespace, files: list[str], default_method: str) -> Labeller:
    """`files` are those of `Outputs`."""
    shares = {key: value for key in ("coverage", "review_below") if (value := getattr(arguments, key)) is not None}
    if arguments.load:
        DRAFTS.is_on = True
        settings = options.overrides(arguments) | shares | ({"group": arguments.group} if arguments.group else {})
        return Labeller._of(*saving.load(arguments.load, files, settings, options.config_files(arguments)))
    setup = options.setup(arguments, arguments.model, arguments.method or default_method, arguments.classes)
    session = setup.session(files, [file for file in _output_files(arguments).values() if file])
    coverage, review_below = shares.get("coverage", COVERAGE), shares.get("review_below", REVIEW_BELOW)
    return Labeller._of(Start.read(files, session, setup.entries[0], arguments.question, coverage, review_below))


class Outputs:
    """All that a run writes. Creating it checks the paths, and entering it keeps a second run from writing them."""

    def __init__(self, arguments: Namespace) -> None:
        _check_options(arguments)
        self._arguments, self._cache, self._held = arguments, label_outputs.cache_of(arguments), ExitStack()
        self.files = list_images(arguments.new, self._cache, arguments.exclude, arguments.folders)
        cache, inputs, paths = self._cache, [*arguments.data, *filter(None, [arguments.load])], _output_files(arguments)
        kinds = {
            "--out": label_outputs.TABLE,
            "--page": PAGE,
            "--label-studio": label_outputs.TASKS,
            "--summary": label_outputs.SUMMARY,
        }
        self._outputs = {
            option: Output(file, option, kind, cache, inputs)
            for option, kind in kinds.items()
            if (file := paths[option])
        }
        if arguments.save:
            self._outputs["--save"] = saving.output(arguments.save, cache, "--save", arguments.data)
        self._studio = label_outputs.StudioFolders(self.files) if arguments.label_studio else None

    def __enter__(self) -> Self:
        with ExitStack() as held:
            for output in self._outputs.values():
                held.enter_context(output.reserved())
            folders = self._arguments.folders.glob("*/") if self._arguments.folders else ()
            for folder in {*folders, *(output.file.resolve().parent for output in self._outputs.values())}:
                remove_abandoned_drafts(folder)
            adopt(self._arguments.out, label_outputs.TABLE, self._cache, self._class_folders())
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def write(self, labeller: Labeller) -> list[str]:
        """Writes every output, and returns what to tell the user. It may be called again after further answers."""
        arguments, outputs, summary, folders = self._arguments, self._outputs, labeller.summary(), self._class_folders()
        if arguments.save:
            saving.save(outputs["--save"], labeller._state, labeller._checks, with_folder=False)
        label_outputs.remember_folders(self.files, self._cache)
        with ExitStack() as opened:
            writers = [opened.enter_context(label_outputs.table(outputs["--out"], self.files))]
            if self._studio:
                tasks = label_outputs.label_studio(outputs["--label-studio"], self._studio, labeller.has_classes)
                writers.append(opened.enter_context(tasks))
            for row in summary.rows:
                for write in [*writers, *([folders.add] if folders else [])]:
                    write(row)
        if arguments.summary:
            outputs["--summary"].write_text(json.dumps(summary.as_json(), indent=1, ensure_ascii=False) + "\n")
        shown = self._write_page(labeller, summary)
        lines = [f"Wrote {arguments.out}, with {len(self.files):,} images."]
        lines += [f"Saved the labeller as {arguments.save}."] if arguments.save else []
        lines += [f"{outputs['--page'].file} shows {shown:,} of the images that need a look."] if shown else []
        lines += folders.finish() if folders else []
        lines += self._studio.steps(arguments.label_studio) if self._studio else []
        return [*lines, *summary.lines]

    def _write_page(self, labeller: Labeller, summary: Summary) -> int:
        rows, start = {row.image: row for row in summary.rows if row.item}, labeller._start
        unmarked = [image for image, row in rows.items() if not row.review]
        doubts = [
            Doubt(labeller.item(image), vector, row.label, dict(row.scores), ", ".join(row.doubts).capitalize())
            for image in labeller.suggest(self._arguments.page_size, skip=unmarked)
            for row, vector in [(rows[image], start.images.vectors[labeller._row(image)])]
        ]
        title = f"Review of {self._arguments.out.name}"
        page, known = self._outputs["--page"], labeller._state.examples
        write_page(page, start.session, known, doubts, title, summary.lines, "circles review")
        return len(doubts)

    def _class_folders(self) -> ClassFolders | None:
        root = self._arguments.folders
        return ClassFolders(root, self._arguments.link, self._cache, self.files) if root else None


def _output_files(arguments: Namespace) -> dict[str, Path | None]:
    return {
        "--out": arguments.out,
        "--page": arguments.page or arguments.out.with_suffix(".html"),
        "--label-studio": arguments.label_studio,
        "--summary": arguments.summary,
        "--save": arguments.save,
    }


def _check_options(arguments: Namespace) -> None:
    coverage, review_below = arguments.coverage, arguments.review_below
    require_shares(COVERAGE if coverage is None else coverage, REVIEW_BELOW if review_below is None else review_below)
    if not 0 <= arguments.page_size <= MOST_ON_A_PAGE:
        raise CirclesError(f"--page-size is from 0 to {MOST_ON_A_PAGE:,}, not {arguments.page_size}.")
    for option in ("data", "classes", "method", "model", "question") if arguments.load else ():
        if getattr(arguments, option):
            raise CirclesError(f"--load brings its own examples, classes and method. Leave out --{option}, or --load.")
    if arguments.link and not arguments.folders:
        raise CirclesError("--link only works with --folders. Add --folders DIR.")
    if arguments.folders and arguments.folders.is_file():
        raise CirclesError(f"--folders {arguments.folders} is a file. Name a folder.")
    if arguments.folders:
        require_writable(arguments.folders.absolute(), f"--folders {arguments.folders}")
    taken = {os.path.realpath(data): "--data" for data in arguments.data}
    if arguments.folders and (inside := [data for data in taken if arguments.folders.resolve().is_relative_to(data)]):
        raise CirclesError(
            f"--folders lies in {inside[0]}, where guesses would pass for examples. Give another folder."
        )
    for option, file in _output_files(arguments).items():
        if file and (other := taken.setdefault(os.path.realpath(file), option)) != option:
            raise CirclesError(f"{option} and {other} both name {file}. Give another {option}.")
