"""From a config to each job's spec. It knows nothing of Snakemake.

Planning writes nothing that a running job reads: a spec and a run's file never change.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import yaml

from circles.config.schema import Config
from circles.datasets.sources import COMPLETE
from circles.errors import CirclesError
from circles.experiments import handover, plan, published, verdict
from circles.experiments.grids import view_of
from circles.experiments.plan import plan_experiments, plan_report
from circles.experiments.view import View, layout_named
from circles.migrations.results import migrate
from circles.models.entries import ModelEntry
from circles.pipeline.artifacts import LINKS, AnyArtifact, RuntimeConfig, results_folder
from circles.pipeline.stages import experiments as lists
from circles.pipeline.stages import sources, weights
from circles.storage.files import mark_as_own, write_if_changed
from circles.workflow import accounts
from circles.workflow.publications import FIGURE_SUFFIXES, REPORT, Publication, publications_of
from circles.workflow.runs import Run
from circles.workflow.schedule import Schedule

FETCH = "fetch"


class Planner:
    def __init__(self, config: Config) -> None:
        if config.style and not config.style.is_file():
            raise CirclesError(f"style: there is no file {config.style}. Correct the path.")
        self.config, self.experiments = config, plan_experiments(config)
        self.lists: dict[str, AnyArtifact] = {name: planned.artifact() for name, planned in self.experiments.items()}
        self.lists[REPORT] = plan_report(config, self.experiments, None)  # its verdict takes a second to plan
        seen: set[str] = set()
        self.artifacts = {
            artifact.place: artifact for top in self.lists.values() for artifact in top.lineage(seen, LINKS)
        }
        self._saved: set[str] = set()
        migrate(self.artifacts.values(), config.cache_dir, config.stored_only)
        self.style = str(config.style) if config.style else None

    @cached_property
    def run(self) -> Run:
        config, entries = self.config, [sources.entry_of(artifact) for artifact in self._of(sources.STAGE)]
        return Run(
            cache_dir=str(config.cache_dir),
            data_dir=str(config.data_dir),
            style=self.style,
            stored_only=config.stored_only,
            mirrors={str(entry.preset): entry.mirror for entry in entries if entry.mirror},
            unhashed={
                place: artifact.unhashed
                for place, artifact in self.artifacts.items()
                if artifact.unhashed != RuntimeConfig()
            },
            job_hours=config.job_hours,
            accounts=accounts.new_name(self.models),
        )

    @cached_property
    def models(self) -> list[ModelEntry]:
        entries = [weights.model_of(artifact) for artifact in self._of(weights.STAGE) if artifact.unhashed.is_model]
        return list({entry.name: entry for entry in entries}.values())

    def start(self) -> None:
        """Writes the run's settings for its jobs, and notes how each experiment was last planned."""
        mark_as_own(results_folder())
        self.run.start()
        for name, artifact in self.lists.items():
            write_if_changed(pointer(name), artifact.name)

    def saved(self, artifact: AnyArtifact) -> AnyArtifact:
        for unsaved in artifact.lineage(self._saved, LINKS):
            unsaved.save()
            if unsaved.stage is lists.STAGE and view_of(unsaved.settings).decides:
                self._hand_over(unsaved.settings.name)
        return artifact

    def _hand_over(self, name: str) -> None:
        """Writes the config that a decision's lines of Python name. No job reads it."""
        settings = handover.config_of(self.experiments[name])
        write_if_changed(handover.config_file(name), yaml.safe_dump(settings, sort_keys=False))

    def asked(self, targets: Sequence[str]) -> list[str]:
        """The experiments behind a command's targets."""
        return list(dict.fromkeys(name for target in targets for name in self.named(target)))

    def publication(self, kind: str, name: str, targets: Sequence[str] = ()) -> Publication:
        return Publication(kind, self.cell_list(name, targets), self.style)

    def publications(self, targets: Sequence[str]) -> list[Publication]:
        """What the targets ask for. A figure's CSV file alone needs no figure."""
        wanted = []
        for target in map(Path, targets):
            if target.stem == REPORT:
                wanted.append(self.publication(REPORT, REPORT))
                continue
            for name in [*self.named(str(target)), *self.verdicts_of(str(target))]:
                table, *figure = publications_of(self.cell_list(name, targets), self.style)
                wanted += [table, *(figure if target.suffix in ("", *FIGURE_SUFFIXES) else ())]
        return wanted

    def schedule(self, targets: Sequence[str], gpus_here: int = 0) -> Schedule:
        schedule = Schedule(self.config, gpus_here)
        schedule.add(self.publications(targets))
        return schedule

    def pages(self, targets: Sequence[str]) -> list[Path]:
        """The figures and the report that the targets ask for."""
        figures = [results_folder() / f"{name}.png" for name in self.asked(targets) if self.layout(name).plot]
        return [results_folder() / "report.html"] if any(Path(target).stem == REPORT for target in targets) else figures

    @property
    def fetched(self) -> list[AnyArtifact]:
        """What the target `fetch` covers."""
        return [*self._of(sources.STAGE), *self._of(weights.STAGE)]

    def presets_to_fetch(self) -> list[str]:
        places = [Path(data.unhashed.place) for data in self._of(sources.STAGE) if data.unhashed.fetched]
        return list(dict.fromkeys(place.name for place in places if not (place / COMPLETE).exists()))

    def named(self, target: str) -> list[str]:
        """The experiments behind a short name or a file."""
        return plan.named(target, self.experiments, self.config.report.include)

    def layout(self, name: str) -> View:
        return view_of(self.lists[name].settings) if name in self.experiments else layout_named(name)

    @property
    def verdicts(self) -> list[str]:
        """The verdict's targets, except those whose name a user's grid has taken."""
        return [name for name in verdict.TARGETS if name not in self.experiments]

    def verdicts_of(self, target: str) -> list[str]:
        """The verdict that a target names. The rule `table1` has one if it runs the paper's models on its data."""
        if target == "table1" and any(map(published.is_of_the_paper, self.experiments[target].cells)):
            target = verdict.PAGE
        return [name for name in self.verdicts if name == Path(target).stem]

    def cell_list(self, name: str, asked: Sequence[str] = ()) -> AnyArtifact:
        """`asked` are the command's targets: the verdict covers their cells too."""
        if name == REPORT:
            return self._report
        if name not in self.lists:
            requested = {experiment for target in asked for experiment in self.named(target)}
            self.lists[name] = verdict.plan_verdict(name, self.experiments, requested, self._answered)
        return self.lists[name]

    @cached_property
    def _report(self) -> AnyArtifact:
        return plan_report(self.config, self.experiments, verdict.of_report(self.config, self.experiments))

    @cached_property
    def _answered(self) -> set[str]:
        """The places of the predictions that are stored and current."""
        planned = (cell.predictions for experiment in self.experiments.values() for cell in experiment.cells)
        stored, schedule = [artifact for artifact in planned if artifact.output.exists()], Schedule(self.config)
        schedule.add(stored)
        return {artifact.place for artifact in stored if not schedule.is_due(artifact)}

    def _of(self, stage: object) -> list[AnyArtifact]:
        return [artifact for artifact in self.artifacts.values() if artifact.stage is stage]


def pointer(name: str) -> Path:
    """A file that holds the name of the experiment's list of cells, as it was last planned."""
    return results_folder() / lists.STAGE.name / f"{name}.txt"
