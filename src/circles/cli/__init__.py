"""The `circles` command. Each subcommand's module is imported only when it runs."""

import argparse
import importlib
import io
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from circles import __version__
from circles.errors import CirclesError, describe_os_error
from circles.models import hardware

DATA = "a folder of class folders, a table of images and labels, a preset, or a YAML mapping as under `datasets`"
MODEL = (
    "a preset such as smolvlm-256m or gemma3-4b, a Hugging Face id, a server's such as ollama:gemma3, or a YAML "
    "mapping as under `models`"
)
TAKE_NO_IMAGES = ("run", "plan", "export", "doctor")  # after other commands, `lab` may be a folder of images
TARGETS = """Targets: results/table1.csv (the default), any other file of an experiment, tables, figures, scarcity,
budget, report, fetch."""
OVERVIEW = """from a folder of photos to answers:
  circles check photos/                  see what circles makes of the folder
  circles label new/ --data photos/      label a folder: labels.csv, and a page of the doubtful ones
  circles label new/ --classes cat,dog   the same from the names alone
  circles review new/ --classes cat,dog  answer on a page that learns, until the labels are good enough
  circles audit photos/                  find wrong labels, copies and outliers
  circles run --data photos/             compare the methods: results/table1.csv
  circles ask new.jpg --data photos/     answer for a new photo

`circles COMMAND --help` lists a command's options."""


class _Once(argparse.Action):
    """argparse would drop the first of two values in silence."""

    def __call__(self, parser: argparse.ArgumentParser, given: argparse.Namespace, value: Any, *_: object) -> None:
        if getattr(given, self.dest) not in (None, value):
            parser.error(f"{self.option_strings[0]} is given twice. Give one, and run the command again for the other.")
        setattr(given, self.dest, value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="circles",
        description="Choose the example images that a vision-language model sees, and prove which choice works.",
        epilog=OVERVIEW,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"circles {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, more: str = "") -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}. {more}", allow_abbrev=False
        )

    check = command(
        "check",
        "show how a data set is understood, and all its problems",
        "No model is loaded. It exits with 1 if there is a problem.",
    )
    check.add_argument("data", metavar="DATA", help=DATA)
    check.add_argument("--json", action="store_true", help="print JSON, with every item")
    check.add_argument(
        "--sheet", type=Path, metavar="FILE", help="also draw a few images of each class (.png, .pdf or .svg)"
    )

    run = command(
        "run", "run the workflow in this folder", "Any other option, such as -n or --cores 4, goes to Snakemake."
    )
    run.add_argument("--show-output", action="store_true", help="show Snakemake's output in place of the progress bar")
    plan = command("plan", "show a target's model calls, downloads and GPU hours", "No model is loaded.")
    plan.add_argument(
        "--cells", action="store_true", help="list each cell and whether it is done, however many there are"
    )
    doctor = command(
        "doctor",
        "try each model with tiny requests, and say what works and what to change",
        "It exits with 1 if a model fails.",
    )
    doctor.add_argument("--model", action="append", help=f"{MODEL}; repeat it for several (default: the config's)")
    doctor.add_argument("--directory", "-d", type=Path, default=Path(), help="where cache/ is (default: here)")
    doctor.set_defaults(data=None, method=None)
    export = command(
        "export",
        "pack predictions, config and a methods paragraph for a co-author",
        "It holds no image, key or local path. Without options, it takes those of the last `circles run`.",
    )
    export.add_argument("targets", nargs="*", metavar="TARGET", help="default: every experiment that has finished")
    export.add_argument("--out", type=Path, default=Path("export.zip"), metavar="ZIP", help="default: export.zip")
    for workflow in (run, plan, export):
        workflow.add_argument("--data", action="append", help=f"{DATA}; repeat it for several (default: the demo)")
        workflow.add_argument(
            "--model", action="append", help=f"{MODEL}; repeat it for several (default: smolvlm-256m)"
        )
        workflow.add_argument(
            "--method", action="append", help="a method to compare; repeat it for several (default: the paper's six)"
        )
        workflow.add_argument(
            "--directory", "-d", type=Path, default=Path(), help="where results/ and cache/ go (default: here)"
        )
    for workflow in (run, plan):
        workflow.usage = "%(prog)s [TARGET ...] [options]"
        workflow.epilog = TARGETS

    ask = command(
        "ask",
        "answer for new images, and show the examples used",
        "It shares the caches of `circles run` in this folder.",
    )
    ask.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    ask.add_argument("--data", action="append", default=[], help=f"the examples: {DATA}; repeat it to add more")
    ask.add_argument("--model", help=MODEL)
    ask.add_argument("--method", help="how to answer (default: circles; auto finds what works best on the examples)")
    ask.add_argument("--question", action=_Once, help="default: the one that the examples answer")
    ask.add_argument("--choice", action="append", default=[], help="an allowed answer; repeat it for each")
    ask.add_argument("--json", action="store_true", help="print one JSON object per image")
    ask.add_argument("--sheet", type=Path, metavar="FILE", help="also draw a contact sheet (.png, .pdf or .svg)")

    label = command(
        "label",
        "label many images, and say which answers to trust",
        "After an interruption, run it again: it goes on from the caches.",
    )
    review = command(
        "review",
        "label many images on a local page that learns as you answer",
        "It takes the options of `label`, saves each answer at once, and writes the same files when you stop it. To "
        "settle copies and wrong labels, use `circles audit --review`.",
    )
    for labelling in (label, review):
        labelling.add_argument("new", nargs="+", type=Path, metavar="NEW", help="images, and folders of them")
        labelling.add_argument(
            "--data", action="append", default=[], help=f"the examples: {DATA}; repeat it to add more"
        )
        labelling.add_argument(
            "--classes", action="append", default=[], metavar="A,B,C", help="the classes' names; they need no examples"
        )
        labelling.add_argument("--load", type=Path, metavar="FILE", help="a saved labeller, in place of --data")
        labelling.add_argument("--save", type=Path, metavar="FILE", help="also save the labeller, without any photo")
        labelling.add_argument(
            "--summary", type=Path, metavar="JSON", help="also write the summary for a program to read"
        )
        labelling.add_argument(
            "--out", type=Path, default=Path("labels.csv"), metavar="CSV", help="default: labels.csv"
        )
        labelling.add_argument("--method", help="default: auto, but discriminant for `review` and with --save")
        labelling.add_argument("--model", help=f"{MODEL}. For none, give --config 'models=[]'")
        labelling.add_argument("--question", action=_Once, help="default: the one that the examples answer")
        labelling.add_argument(
            "--coverage", type=float, help="how often the candidates hold the right label (default: 0.9)"
        )
        labelling.add_argument("--review-below", type=float, metavar="CONFIDENCE", help="default: 0.85")
        labelling.add_argument(
            "--page", type=Path, metavar="HTML", help="the page of doubtful images (default: beside the CSV)"
        )
        labelling.add_argument(
            "--page-size", type=int, default=200, metavar="N", help="its images, at most (default: 200)"
        )
        labelling.add_argument(
            "--folders", type=Path, metavar="DIR", help="also copy the images into a folder per label"
        )
        labelling.add_argument("--link", action="store_true", help="put links into those folders, not copies")
        labelling.add_argument("--label-studio", type=Path, metavar="JSON", help="also write tasks to import there")

    audit = command("audit", "find copies, wrong labels, outliers and weak classes", "It changes none of your files.")
    audit.add_argument("data", nargs="*", action="extend", metavar="DATA", help=f"{DATA}; later ones correct the first")
    audit.add_argument("--data", action="append", help="the same, as other commands take it")
    audit.add_argument("--json", action="store_true", help="print JSON, with every finding")
    audit.add_argument("--page", type=Path, metavar="HTML", help="also write a page that shows them")
    audit.add_argument("--review", action="store_true", help="keep, drop and relabel them on a local page")
    for serving in (review, audit):
        serving.add_argument("--port", type=int, default=0, help="the page's port on 127.0.0.1 (default: any free one)")

    for reader in (check, label, review, audit):
        reader.add_argument(
            "--exclude",
            action="append",
            default=[],
            metavar="GLOB",
            help="files or folders to leave out, such as '*_mask.png'; repeat it for several",
        )
        reader.add_argument(
            "--group",
            metavar="PATTERN",
            help="a regular expression that captures, from an image's path, what it shares with others, such as "
            "'([^/_]+)_[^/]*$' for the patient in p17_left.jpg; `none` if all images are independent",
        )

    for configurable in (check, run, plan, export, doctor, ask, label, review, audit):
        configurable.add_argument(
            "--configfile",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="one or more YAML files of settings, or `paper-check`, `paper`, `beyond`, `lab` or `recommended`",
        )
        configurable.add_argument(
            "--config",
            "-C",
            nargs="+",
            action="extend",
            default=[],
            metavar="KEY=VALUE",
            help="settings, such as shots=16 limit=50",
        )

    score = command(
        "score",
        "score a JSON Lines file of predictions",
        "Each line has `id`, and `prediction` or `pred_answer`. No image is needed.",
    )
    score.add_argument("file", type=Path, metavar="FILE")
    score.add_argument("--dataset", required=True, metavar="NAME", help="a preset, or your own folder or table")
    score.add_argument(
        "--root", type=Path, metavar="DIR", help="where the preset's annotations are (default: data/NAME)"
    )
    score.add_argument("--scoring", choices=["standard", "paper"], default="standard")
    score.add_argument("--partial", action="store_true", help="score the ids in the file, even if queries are missing")
    score.add_argument("--json", action="store_true", help="print JSON")

    submit = command(
        "submit",
        "write predictions as a workbook for VLMEvalKit's own scorer",
        "A table's .long.csv names each cell's file of predictions.",
    )
    submit.add_argument("file", type=Path, metavar="FILE")
    submit.add_argument("--dataset", required=True, metavar="TSV", help="the benchmark's table")
    submit.add_argument("--out", required=True, type=Path, metavar="XLSX", help="such as MODEL_BENCHMARK.xlsx")

    migrate = command(
        "migrate",
        "convert a Classifier that an earlier release pickled",
        "The file is converted in place, and a copy is kept. Loading a pickle runs code, so give only files you trust.",
    )
    migrate.add_argument("file", type=Path, metavar="FILE", help="a pickle or joblib file")
    return parser


def _is_packaged(name: str) -> bool:
    from circles.config.load import packaged_config

    return packaged_config(name).is_file()


def _one_file_per_option(words: Sequence[str]) -> list[str]:
    """Reads `--configfile paper lab` as two options. A word that names no config stays a target or an image."""
    spelled: list[str] = []
    for word in words:
        follows_a_file = spelled[-2:-1] == ["--configfile"] or "".join(spelled[-1:]).startswith("--configfile=")
        is_packaged = follows_a_file and words[0] in TAKE_NO_IMAGES and _is_packaged(word)
        is_config = is_packaged or (
            word.endswith((".yaml", ".yml", ".json")) and not word.startswith(("-", "results/"))
        )
        spelled += ["--configfile", word] if follows_a_file and is_config else [word]
    return spelled


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(_one_file_per_option(sys.argv[1:] if argv is None else argv))
    arguments.rest = rest
    if unknown := [
        word
        for word in arguments.rest
        if arguments.command != "run" and (arguments.command != "plan" or word.startswith("-"))
    ]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the terminal's encoding
    log, handler = logging.getLogger("circles"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        hardware.require_platform()
        return int(importlib.import_module(f"circles.cli.{arguments.command}").main(arguments))
    except BrokenPipeError:
        return 141
    except (CirclesError, OSError) as error:
        print(f"Error: {describe_os_error(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.removeHandler(handler)
