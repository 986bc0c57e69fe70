"""Answers the Snakefile's questions about inputs, parameters and resources.

Only Snakemake's main process reads the config. It writes the specs, and every job reads the spec that its
wildcard names, so editing the config while jobs wait changes none of them.
"""

import functools
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from circles.common import progress
from circles.config.load import load, of_a_module, project_folder
from circles.config.schema import Config
from circles.errors import CirclesError, describe_os_error, listing
from circles.experiments.grids import without_repeats
from circles.experiments.view import View
from circles.models import hardware
from circles.pipeline.artifacts import RESULTS, AnyArtifact, results_folder, results_in, stage_named
from circles.pipeline.stages import batches, weights
from circles.pipeline.staleness import DAMAGED
from circles.reporting import result_files
from circles.storage.outputs import require_writable
from circles.workflow import accounts, preflight, resources
from circles.workflow.host import Host
from circles.workflow.planner import FETCH, Planner
from circles.workflow.publications import Publication
from circles.workflow.runs import Run, run_variable
from circles.workflow.schedule import Node, Schedule, missing_downloads

Wildcards = Any
Owner = TypeVar("Owner", bound="Dag | StageRule")
P = ParamSpec("P")
T = TypeVar("T")
CLUSTER_THREADS = 4


def callback(method: Callable[Concatenate[Owner, P], T]) -> Callable[Concatenate[Owner, P], T]:
    """For what Snakemake calls: it works in this workflow's results folder, and ends a mistake with one message."""

    @functools.wraps(method)
    def called(owner: Owner, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with results_in(owner.results), _exit_on_error():
            return method(owner, *arguments, **keywords)

    return called


def dag_of(workflow: Any) -> "Dag":
    host = Host(workflow)
    results = Path(host.located(f"{RESULTS}/"))
    if results not in host.dags:
        host.dags[results] = Dag(host, results)
    dag: Dag = host.dags[results]
    with _exit_on_error():
        if dag.module_config != host.module_config:
            raise CirclesError(f"Two modules of circles with different configs write {results}. Give each a `prefix`.")
    return dag


class Dag:
    def __init__(self, host: Host, results: Path) -> None:
        self.host, self.results, self.module_config = host, results, host.module_config
        self.known: dict[str, AnyArtifact] = {}
        hardware.collect_garbage_rarely()
        with results_in(results), _exit_on_error():
            hardware.require_platform()
            if host.is_main_process:
                require_writable(Path(".snakemake").absolute(), "Snakemake's folder")
                self.planner = Planner(self._config())
                self.planner.start()
                self.known = dict(self.planner.artifacts)
            self.run, self.run_variable = Run.current(), run_variable()

    def _config(self) -> Config:
        host = self.host
        if not host.is_nested:
            return load(host.config_files, host.overrides)
        settings, ignored = of_a_module(host.module_config, host.outer_config)
        if ignored:
            _say(f"circles leaves these keys of the config to the outer workflow: {', '.join(ignored)}.")
        config = load([], settings)
        # The default folders follow the prefix, as the results do.
        return config.model_copy(
            update={key: Path(host.located(getattr(config, key))) for key in ("cache_dir", "data_dir")}
        )

    def command(self, wildcards: Wildcards) -> str:
        """The start of every job's shell command."""
        python = "python" if self.host.uses_conda else sys.executable
        script, package = project_folder() / "workflow/scripts/job.py", Path(__file__).parents[1] / "__init__.py"
        return f"exec {shlex.join(map(str, [python, script, package, f'--results={self.results}']))}"

    def environment(self, name: str = "circles") -> str:
        return str(project_folder() / "envs" / f"{name}.yaml")

    def stage(self, name: str | None = None) -> "StageRule":
        """Without a name, the rule's wildcard `stage` names the stage."""
        return StageRule(self, name)

    def artifact(self, stage: str, name: str) -> AnyArtifact:
        artifact = self.run.artifact(stage_named(stage), name, self.known)
        return self.planner.saved(artifact) if self.host.is_main_process else artifact

    @cached_property
    def local_slots(self) -> int:
        return max(1, len(hardware.gpu_ids()))

    @cached_property
    def schedule(self) -> Schedule | None:
        """None in a cluster job. Snakemake knows the targets and the executor only after it has read the Snakefile."""
        host = self.host
        host.leave_staleness_to_us()
        if not host.is_main_process:
            return None
        host.add_handlers(self.check_before_start, self.print_results, self.print_spending)
        if host.is_local:
            host.tune_local_run(self.local_slots)
        if host.runs_jobs and not self.run.stored_only:
            accounts.confirm_servers(self.known.values(), Path(self.run.cache_dir), self.run.accounts_folder)
        if progress.is_watched():  # with nothing to be done, Snakemake calls no handler
            progress.tell(results=self._results())
        schedule = Schedule(self.planner.config, self.local_slots if host.is_local else 0)
        self._force(schedule, self.planner.publications(host.targets))
        return schedule

    def require(self, node: Node) -> None:
        """Snakemake has met this node, so it must learn which of the files behind it are outdated."""
        if self.schedule and not self.schedule.has(node):
            self._force(self.schedule, [node])

    def _force(self, schedule: Schedule, nodes: Iterable[Node]) -> None:
        known = len(schedule.due)
        existing = [file for file in schedule.add(nodes) if file.exists()]
        # Snakemake compares paths as text, so they must have the prefix as the user spelled it.
        self.host.force(map(self.host.located, self.as_named(existing)))
        for artifact in schedule.due[known:]:
            if schedule.staleness.why_outdated(artifact) == DAMAGED:
                _say(f"{artifact.output} {DAMAGED}, so it is made again.")

    def as_named(self, files: Iterable[Path]) -> list[str]:
        """The files as our rules name them. Snakemake adds a module's prefix itself."""
        return [f"{RESULTS}{str(file).removeprefix(str(self.results))}" for file in files]

    def download_marks(self, presets: Iterable[str]) -> list[str]:
        """The data's own folder is no file of the DAG: it may be shared, and its name may hold anything."""
        marks = [f"{RESULTS}/downloads/{preset}" for preset in dict.fromkeys(presets)]
        self.host.force(mark for mark in map(self.host.located, marks) if Path(mark).exists())
        return marks

    @callback
    def check_before_start(self) -> None:
        """Stop if a job would overwrite a user's file, or if the run lacks a package, memory or disk space."""
        result_files.require_ours(self.host.due_outputs)
        if self.run.stored_only or not self.schedule:
            return
        due = self.schedule.due
        progress.tell(
            costs={artifact.place: resources.cost(artifact) for artifact in due}, step_costs=resources.step_costs(due)
        )
        if FETCH in self.host.targets:
            due = [*due, *self.planner.fetched]
        where = {"computes_here": self.host.is_local, "has_conda": self.host.uses_conda, "online": True}
        if self.planner.config.preflight and (lacks := preflight.lacks(due, Path(self.run.cache_dir), **where)):
            raise CirclesError(
                f"This run lacks something, so nothing was started:{listing(lacks, None)}\n"
                "If that is mistaken, set `preflight: false`."
            )

    @callback
    def rescue(self, outputs: list[Path]) -> None:
        """Snakemake is about to delete these outputs."""
        for message in result_files.rescue(outputs):
            _say(message)

    def names_without_gpu(self, any_name: str) -> str:
        """A wildcard constraint for the artifacts of `procedures`. A job needs none: it is told its rule."""
        if not self.host.is_main_process:
            return any_name
        alone = [artifact for artifact in self.known.values() if not artifact.stage.batched and artifact.weights]
        return "|".join(re.escape(artifact.name) for artifact in alone if not resources.gpus(artifact)) or "-"

    @callback
    def downloads(self, wildcards: Wildcards) -> list[str]:
        models = [self.planner.saved(artifact) for artifact in self.planner.fetched if artifact.stage is weights.STAGE]
        return self.download_marks(self.planner.presets_to_fetch()) + self.as_named(model.output for model in models)

    @callback
    def inputs_of(self, kind: str, name: str) -> list[str]:
        """The input files of a table, a figure or the report."""
        self.require(publication := self._publication(kind, name))
        earlier = [file for part in publication.earlier for file in part.files]
        # What a due table reads exists once the table does. Naming it again would only slow Snakemake down.
        due = [part for part in publication.earlier if self.schedule and self.schedule.is_due(part)]
        implied = {artifact.place for part in due for artifact in part.reads()}
        outputs = [artifact.output for artifact in publication.reads() if artifact.place not in implied]
        return self.as_named([*outputs, *earlier])

    @callback
    def spec(self, kind: str, name: str) -> str:
        return self._publication(kind, name).spec.name

    def _publication(self, kind: str, name: str) -> Publication:
        publication = self.planner.publication(kind, name, self.host.targets)
        self.planner.saved(publication.spec)
        return publication

    @callback
    def files(self, target: str) -> list[str]:
        names = self.planner.named(target) if self.host.is_main_process else []
        return self.as_named(file for name in names for file in self.planner.layout(name).files(name))

    @callback
    def verdict_files(self, target: str) -> list[str]:
        names = self.planner.verdicts_of(target) if self.host.is_main_process else []
        return self.as_named(file for name in names for file in self.planner.layout(name).files(name))

    def pattern(self, wanted: Callable[[View], object]) -> str:
        """A wildcard constraint for the experiments whose layout is wanted."""
        names = [*self.planner.experiments, *self.planner.verdicts] if self.host.is_main_process else ()
        return "|".join(name for name in names if wanted(self.planner.layout(name))) or "-"

    @callback
    def print_results(self) -> None:
        progress.tell(results=(results := self._results()))
        _show(results)
        self.print_spending()

    @callback
    def print_spending(self) -> None:
        progress.tell(spending=(lines := list(accounts.spent(self.planner.models, self.run.accounts_folder))))
        _show(lines)

    def _results(self) -> list[str]:
        """The tables that the command asked for."""
        shown, texts = without_repeats(self.planner.asked(self.host.targets)), []
        for name in self.planner.experiments:
            if name in shown and (file := results_folder() / f"{name}.md").exists():
                text = file.read_text(encoding="utf-8", errors="replace")
                texts.append(f"\n{_for_a_terminal(text)}\nSaved as {file.with_suffix('.csv')}")
        verdicts = dict.fromkeys(name for target in self.host.targets for name in self.planner.verdicts_of(target))
        for file in (file for name in verdicts for file in self.planner.layout(name).files(name) if file.exists()):
            text = file.read_text(encoding="utf-8", errors="replace") if file.suffix == ".md" else ""
            headline = text.partition("\n## ")[0]
            texts.append(f"\n{_for_a_terminal(headline)}\nSaved as {file}")
        for name in (name for name in shown if self.planner.layout(name).decides):
            if (file := results_folder() / f"{name}.decision.txt").exists():
                texts.append(f"\n{file.read_text(encoding='utf-8', errors='replace')}")
        if pages := [file for file in self.planner.pages(self.host.targets) if file.exists()]:
            texts.append(f"Saved {', '.join(map(str, pages))}")
        return texts


def _for_a_terminal(markdown: str) -> str:
    """Remove Markdown's escapes from the notes. The table keeps its escapes, so that its columns stay aligned."""
    return re.sub(r"(?m)^- .*", lambda note: re.sub(r"\\(.)", r"\1", note[0]), markdown)


class StageRule:
    """The functions of wildcards that a stage's rule needs."""

    def __init__(self, dag: Dag, stage: str | None) -> None:
        self.dag, self.results, self._stage = dag, dag.results, stage

    @callback
    def inputs(self, wildcards: Wildcards) -> list[str]:
        dag, members = self.dag, self._members(wildcards)
        for member in members:
            dag.require(member)
        places = {member.place for member in members}
        files = {parent.output: None for member in members for parent in member.reads() if parent.place not in places}
        # A current artifact does not wait for its data, or fetching that for another would make it again.
        due = [member for member in members if dag.schedule and (dag.schedule.is_due(member) or dag.host.forces_all)]
        return dag.as_named(files) + dag.download_marks(name for member in due for name in missing_downloads(member))

    @callback
    def parts(self, wildcards: Wildcards) -> list[str]:
        self.dag.require(artifact := self._artifact(wildcards))
        if not (batch := self.dag.schedule and self.dag.schedule.batch_of(artifact)):
            return []
        self.dag.known[batch.artifact.place] = self.dag.planner.saved(batch.artifact)
        return self.dag.as_named(batch.folders)

    @callback
    def gpus(self, wildcards: Wildcards) -> int:
        artifact = self._members(wildcards)[0]
        count = resources.gpus(artifact)
        if self.dag.host.is_local and resources.loads_weights(artifact):
            return min(max(1, count), self.dag.local_slots)  # without a GPU, the CPU is the one slot
        return count

    @callback
    def threads(self, wildcards: Wildcards) -> int:
        if not self.dag.host.is_local:
            return CLUSTER_THREADS if self._members(wildcards)[0].weights else 1
        cores = min(hardware.real_cores(), self.dag.host.cores)
        return max(1, cores * self.gpus(wildcards) // self.dag.local_slots)

    @callback
    def memory(self, wildcards: Wildcards, attempt: int) -> int:
        return resources.memory_mb(self._members(wildcards)[0], attempt)

    @callback
    def minutes(self, wildcards: Wildcards, attempt: int) -> int:
        return resources.minutes(
            self._members(wildcards), int(wildcards.get("parts", 1)), attempt, self.dag.run.job_hours
        )

    @callback
    def environment(self, wildcards: Wildcards) -> str:
        return self.dag.environment(resources.environment(self._members(wildcards)[0]))

    def _members(self, wildcards: Wildcards) -> list[AnyArtifact]:
        return batches.members_of(self._artifact(wildcards))

    def _artifact(self, wildcards: Wildcards) -> AnyArtifact:
        return self.dag.artifact(self._stage or wildcards.stage, wildcards.name)


def _say(warning: str) -> None:
    progress.tell(message=warning)
    print(warning, file=sys.stderr)


def _show(texts: list[str]) -> None:
    for text in texts:
        print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


@contextmanager
def _exit_on_error() -> Iterator[None]:
    try:
        yield
    except (CirclesError, OSError) as error:
        message = f"Error: {describe_os_error(error) if isinstance(error, OSError) else error}"
        progress.tell(message=message, is_error=True)
        sys.exit(message)  # Snakemake would add a traceback to any other exception
