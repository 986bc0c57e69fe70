"""The command behind every rule: it sets up the log and the signals, and runs one stage."""

import argparse
import contextlib
import gc
import getpass
import logging
import signal
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from circles.common import progress
from circles.errors import CirclesError, describe_os_error
from circles.models import hardware
from circles.pipeline import staleness
from circles.pipeline.artifacts import RESULTS, AnyArtifact, Artifact, results_in, stage_named
from circles.pipeline.job import Runners
from circles.pipeline.records import Metadata, Stored
from circles.pipeline.stages import batches
from circles.pipeline.stages import experiments as lists
from circles.pipeline.stored import StoredJob, merge
from circles.storage import secrets
from circles.workflow import resources
from circles.workflow.runs import Run

log = logging.getLogger("circles")

S = TypeVar("S", bound=Stored)
T = TypeVar("T")
Done = dict[str, tuple[Any, Metadata]]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("action")
    parser.add_argument("subject")
    parser.add_argument("--shard", default="1-of-1", help="which shard of a batch to compute")
    parser.add_argument("--into", type=Path, help="the folder for that shard")
    parser.add_argument("--merge", type=Path, nargs="*", default=[], help="the shards' folders to merge")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--log", type=Path, required=True)
    arguments = parser.parse_args()
    hardware.collect_garbage_rarely()
    # Replies are stored as they arrive, so exiting at once loses only the requests in flight.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _start_log(arguments.log)
        log.debug("Started: %s %s", arguments.action, arguments.subject)
        with results_in(arguments.results):
            run_job(arguments.action, arguments.subject, arguments.shard, arguments.into, arguments.merge)
        log.debug("Finished")
        gc.freeze()  # collecting garbage at exit would cost a model job a second
    except (CirclesError, OSError) as error:
        log.error(
            "\nError: %s\n", secrets.scrubbed(describe_os_error(error) if isinstance(error, OSError) else str(error))
        )
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:
        log.error("Unexpected error\n%s", secrets.scrubbed(traceback.format_exc()))
        sys.exit(1)


def _start_log(file: Path) -> None:
    logging.raiseExceptions = False  # a full disk must not turn every log line into a traceback
    terminal = logging.StreamHandler()
    terminal.setLevel(logging.INFO)
    log.addHandler(terminal)
    log.addHandler(progress.Messages(logging.INFO))
    log.setLevel(logging.DEBUG)
    log.propagate = False
    file.write_bytes(b"")
    # Importing vLLM closes every handler. In append mode, this handler then reopens its file.
    log_file = logging.FileHandler(file, "a", encoding="utf-8", errors="backslashreplace")
    log_file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(log_file)


def run_job(
    action: str, subject: str, shard: str = "1-of-1", into: Path | None = None, shares: Sequence[Path] = ()
) -> None:
    """`action` is a stage, `fetch`, or one of `WRITERS`."""
    run = Run.current()
    if action == "fetch":
        _fetch(run, subject)
    elif action in WRITERS:
        _publish(run, action, subject)
    else:
        artifact = run.artifact(stage_named(action), subject)
        runners = Runners(Path(run.cache_dir), artifact.stage.images(artifact), run.accounts_folder)
        if into:
            with _reserved_devices(batches.members_of(artifact)[0]):
                compute(artifact, runners, into, *map(int, shard.split("-of-")))
            return
        job = StoredJob(artifact, runners)
        job.start()
        if shares:
            merge(job, shares)
        else:
            with _reserved_devices(artifact), progress.making(artifact.place):
                job.save(job.compute())


def _reserved_devices(artifact: AnyArtifact) -> contextlib.AbstractContextManager[None]:
    if not artifact.weights:
        return contextlib.nullcontext()
    hardware.keep_freed_memory()
    locks = Path(tempfile.gettempdir(), f"circles-gpus-{getpass.getuser()}")
    return hardware.reserved_gpus(count, locks) if (count := resources.gpus(artifact)) else contextlib.nullcontext()


# Each action imports its modules late, so that a job loads only the libraries that it needs.
def _fetch(run: Run, preset: str) -> None:
    from circles.datasets import sources

    sources.fetch(Path(run.data_dir, preset), run.mirrors.get(preset))


def _publish(run: Run, kind: str, name: str) -> None:
    from circles.workflow.publications import Publication

    publication = Publication(kind, run.artifact(lists.REPORT if kind == "report" else lists.STAGE, name), run.style)
    for artifact in publication.reads():
        staleness.require_intact(artifact, None if run.stored_only else Path(run.cache_dir))
    signature = publication.signature()
    WRITERS[kind](run, publication.spec)
    publication.record(signature)


def _table(run: Run, spec: AnyArtifact) -> None:
    from circles.reporting.table_files import Results, write_table

    write_table(Results(spec))


def _figure(run: Run, spec: AnyArtifact) -> None:
    from circles.reporting.plotting import Results, write_figure

    write_figure(Results(spec), run.style)


def _report(run: Run, spec: AnyArtifact) -> None:
    from circles.reporting.report import report

    report(spec)


WRITERS = {"table": _table, "figure": _figure, "report": _report}


class _MemberJob(StoredJob[S]):
    """A job within a batch. A parent in the same batch has no file yet, so its output comes from `done`."""

    done: Done

    def output_of(self, artifact: Artifact[Any, T]) -> T:
        output: T = self.done[artifact.place][0] if artifact.place in self.done else artifact.read()
        return output

    def about_of(self, artifact: AnyArtifact) -> Metadata:
        return self.done[artifact.place][1] if artifact.place in self.done else artifact.about()


def compute(batch: AnyArtifact, runners: Runners, folder: Path, part: int, parts: int) -> None:
    members, done = batches.members_of(batch), Done()
    runners.max_images = max(member.stage.images(member) for member in members)
    needed = {parent.place for member in members for parent in member.inputs.values()}
    for member in members:
        runners.start_afresh()
        job: _MemberJob[Any] = _MemberJob(member, runners, part, parts)
        job.done = done
        job.start(in_memory=done)
        with progress.making(member.place, part, parts):
            progress.tell(expected=len(job.shard_of(job.labelled.queries)) * member.stage.calls(member))
            content = job.compute()
        job.save_share(content, folder)
        if member.place in needed:
            done[member.place] = content, job.about
