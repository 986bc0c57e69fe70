"""Finds what a run lacks, before the run downloads or loads anything large."""

import importlib.util
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from circles.errors import CirclesError
from circles.models import checkpoint, hardware, hub, requests
from circles.models.cache import has_replies
from circles.models.dry_run import GUESSED_IMAGE_TOKENS
from circles.models.entries import ModelEntry, WeightsEntry
from circles.pipeline import roles
from circles.pipeline.artifacts import AnyArtifact
from circles.pipeline.stages import predictions, sources, weights
from circles.workflow import downloads, resources

MEASURED_IMAGES = 24
# Guesses for data that is not on disk: an image's pixels, and the tokens of text per image and per prompt.
USUAL_AREA, TEXT_PER_IMAGE, TEXT_PER_PROMPT = 640 * 480, 25, 200


def lacks(
    due: Sequence[AnyArtifact], cache: Path, *, computes_here: bool, has_conda: bool = False, online: bool = False
) -> list[str]:
    """`due` is what the run will make. On a cluster the GPUs are elsewhere, and with conda so are the packages."""
    seen: set[str] = set()
    needed = downloads.needed_by(ancestor for artifact in due for ancestor in artifact.lineage(seen))
    waiting = [download for download in needed if not download.done]
    problems = []
    for index, download in enumerate(waiting):
        if download.entry:
            try:
                waiting[index] = download._replace(size=hub.bytes_to_fetch(download.entry, online) or download.size)
            except CirclesError as error:
                problems.append(str(error))
    problems += downloads.lacking_space(waiting)
    will_download = any(download.size != 0 for download in waiting)
    for model_weights in {artifact.weights.place: artifact.weights for artifact in due if artifact.weights}.values():
        entry = weights.entry_of(model_weights)
        if not will_download and not (
            isinstance(entry, ModelEntry) and not has_replies(entry, hub.local_revision(entry), cache)
        ):
            continue  # the cache may answer every request, and then nothing is loaded
        problems += [] if has_conda else filter(None, [hub.missing_package(entry)])
        users = [artifact for artifact in due if artifact.weights and artifact.weights.place == model_weights.place]
        if isinstance(entry, ModelEntry) and entry.has_weights:
            facts = checkpoint.read(entry, online)
            problems += _checkpoint_problems(entry, facts, None if computes_here else resources.memory_mb(users[0], 1))
            entry = checkpoint.completed(entry, facts)
        if entry.has_weights:
            problems += _cuda_problems(entry, computes_here, has_conda)
        if computes_here and entry.has_weights:
            problems += _hardware_problems(entry, users)
        if isinstance(entry, ModelEntry) and entry.refused == "error":
            problems += _context_problems(
                entry, [artifact for artifact in users if artifact.stage is predictions.STAGE], cache
            )
    if not any(artifact.weights for artifact in due) and not has_conda:  # the run only downloads
        problems += filter(None, (hub.missing_package(download.entry) for download in waiting if download.entry))
    return _joined(problems)


def _joined(problems: list[str]) -> list[str]:
    """Merge the messages that differ only in their first word, which is the model's name."""
    alike = defaultdict(list)
    for problem in dict.fromkeys(problems):
        name, _, rest = problem.partition(" ")
        alike[rest].append(name)
    return [
        f"{name} {rest}" + f" The same holds for {', '.join(more)}." * bool(more)
        for rest, (name, *more) in alike.items()
    ]


def rough_tokens(artifact: AnyArtifact, entry: ModelEntry) -> float:
    """Guesses the tokens of a prompt whose data is not on disk."""
    images = (
        predictions.images_shown(artifact) if artifact.stage is predictions.STAGE else artifact.stage.images(artifact)
    )
    per_image = entry.image_tokens or (
        requests.estimate_image_tokens(entry, USUAL_AREA) if entry.pixels_per_token else GUESSED_IMAGE_TOKENS
    )
    return images * (per_image + TEXT_PER_IMAGE) + TEXT_PER_PROMPT


def memory_needed(entry: WeightsEntry, users: Sequence[AnyArtifact]) -> float:
    """The fewest bytes for the weights, and for the KV cache of the longest prompt of `users`."""
    for_weights = checkpoint.MIN_MEMORY_FACTOR * entry.weight_bytes
    if not isinstance(entry, ModelEntry):
        return for_weights
    longest = max(rough_tokens(artifact, entry) for artifact in users)
    return for_weights + checkpoint.kv_cache_bytes(entry, min(longest, entry.context or longest))


def memory_share(entry: WeightsEntry) -> float:
    """The share of a GPU's memory that the model may take."""
    return entry.gpu_memory if isinstance(entry, ModelEntry) and entry.runs_on.needs_gpu else 1


def _checkpoint_problems(entry: ModelEntry, facts: checkpoint.Checkpoint, job_memory_mb: int | None) -> Iterator[str]:
    """`job_memory_mb` is what a cluster job would ask for, going by the entry."""
    # In `options` and `engine`, a user may have stretched the model's positions.
    is_stretched = "rope" in f"{entry.options}{entry.engine}"
    if entry.context and facts.context and entry.context > facts.context and not is_stretched:
        yield (
            f"{entry.name} has a `context` of {entry.context:,}, but its checkpoint allows {facts.context:,} tokens. "
            f"Give it `context: {facts.context}`."
        )
    if job_memory_mb and facts.billions and checkpoint.completed(entry, facts).weight_bytes > 1e6 * job_memory_mb:
        yield (
            f"{entry.name} has {facts.billions:.1f} billion parameters, but its jobs would ask for the memory and time "
            f"of {entry.billions:g} billion. Give it `billions: {facts.billions:.1f}`."
        )


def _cuda_problems(entry: WeightsEntry, computes_here: bool, has_conda: bool) -> Iterator[str]:
    gets_gpu = entry.gpus and (not computes_here or hardware.gpu_ids()) and not os.environ.get(hardware.DEVICE_VARIABLE)
    if gets_gpu and not has_conda and hardware.installed_version("torch").endswith("+cpu"):
        yield (
            f"{entry.name} would hold a GPU and compute on the CPU. {hardware.NO_CUDA} "
            f"To compute on the CPU on purpose, set {hardware.DEVICE_VARIABLE}=cpu."
        )
    has_older_cuda = not has_conda and hardware.installed_version("nvidia-cuda-runtime-cu12")
    needed = entry.runs_on.cuda_driver if gets_gpu and computes_here and not has_older_cuda else 0
    if needed and (driver := hardware.driver_version()) and driver < needed:
        yield (
            f"{entry.name} runs on {entry.backend}, which needs an NVIDIA driver of {needed} or later, but this "
            f"machine has {driver}. Update the driver, or give the model `backend: transformers`."
        )


def _hardware_problems(entry: WeightsEntry, users: Sequence[AnyArtifact]) -> Iterator[str]:
    visible, gpus = len(hardware.gpu_ids()), resources.gpus(users[0])
    # Without NVIDIA's libraries, the back end is built for other hardware, which circles can't count.
    if entry.runs_on.needs_gpu and visible < max(1, gpus) and importlib.util.find_spec("nvidia"):
        yield hardware.too_few_gpus(entry.name, max(1, gpus), visible)
    elif entry.has_known_size:
        needed = memory_needed(entry, users)
        share = memory_share(entry)
        memories = hardware.gpu_memories() if visible else [hardware.main_memory()]
        if memories and needed > (available := share * min(memories) * (min(max(1, gpus), visible) or 1)):
            fix = "raise its `gpus` or `gpu_memory`" if entry.runs_on.needs_gpu else "give it `dtype: bfloat16`"
            if kv_cache := needed - checkpoint.MIN_MEMORY_FACTOR * entry.weight_bytes:
                fix += f". The KV cache takes {downloads.gigabytes(kv_cache)}: lower `shots` or `context` to shrink it"
            yield (
                f"{entry.name} needs at least {downloads.gigabytes(needed)} of {'GPU ' * bool(visible)}memory, but "
                f"would have {downloads.gigabytes(available)}. Choose a smaller model or a server, or {fix}."
            )


def _context_problems(entry: ModelEntry, artifacts: list[AnyArtifact], cache: Path) -> Iterator[str]:
    by_items = {}
    for artifact in sorted(artifacts, key=predictions.images_shown):
        by_items[artifact.parent(roles.ITEMS).place] = artifact
    for artifact in by_items.values() if entry.context else ():
        items, images = artifact.parent(roles.ITEMS), predictions.images_shown(artifact)
        sizes = _image_sizes(items.source, cache) if entry.pixels_per_token else []
        tokens_per_image = (
            sum(requests.estimate_image_tokens(entry, math.prod(size)) for size in sizes) / len(sizes) if sizes else 0
        )
        room = (entry.context or 0) - entry.max_tokens
        if (total := images * (tokens_per_image or entry.image_tokens or 0)) > room:
            fix = "Lower `shots`, or raise the model's `context`."
            if tokens_per_image and (pixels := int(0.8 * room / images) * (entry.pixels_per_token or 0)) > 0:
                size = f"{{shortest_edge: 3136, longest_edge: {pixels}}}"  # both are areas
                fix = f"Give the model `processor: {{size: {size}}}`, or lower `shots`."
            yield (
                f"A prompt's {images} images of {sources.entry_of(items).name} take about {total:,.0f} tokens, but "
                f"the `context` of {entry.name} is {entry.context:,}. {fix}"
            )


@cache
def _image_sizes(source: AnyArtifact, cache: Path) -> list[tuple[int, int]]:
    """The sizes of a few images as the model would get them. Absent or faulty data is left for its job to report."""
    from circles.datasets.sources import read
    from circles.images import decoding

    try:
        dataset = read(sources.entry_of(source), Path(source.unhashed.place), cache)
    except CirclesError:
        return []
    sample = dataset.pool[:: max(1, len(dataset.pool) // MEASURED_IMAGES)]
    return list(filter(None, (decoding.shown_size(dataset.root / item.image, dataset.max_side) for item in sample)))
