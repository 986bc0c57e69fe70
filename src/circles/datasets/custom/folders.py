"""Reads class folders, which may lie inside train, val and test folders."""

import re
from collections import Counter, defaultdict

from circles.datasets import names
from circles.datasets.custom import labels
from circles.datasets.custom.listing import Listing, Row
from circles.datasets.custom.source import Source
from circles.findings import Finding, doubt, note, some, stop

_PART_OF_DOWNLOAD = re.compile("im(age|g)|photo|pic|file|data|batch|shard|chunk|folder|split", re.IGNORECASE)

Folder = tuple[str, ...]


def read(source: Source) -> Listing:
    images = sorted(filter(names.is_image, source.files), key=names.composed)
    parents = [image.rpartition("/")[0] for image in images]
    paths: dict[str, Folder] = {parent: tuple(filter(None, parent.split("/"))) for parent in dict.fromkeys(parents)}
    unlabelled = {name for path in paths.values() for name in path if names.means_no_label(name)}
    unlabelled -= source.entry.classes.keys()
    # An archive often unpacks into one folder that holds the real ones.
    while len(tops := {path[0] for path in paths.values() if path} - unlabelled) == 1:
        is_only_class = max(map(len, paths.values())) == 1 and not names.all_containers(tops)
        if names.split_named(min(tops)) or is_only_class:
            break
        paths = {parent: path[1:] if path and path[0] in tops else path for parent, path in paths.items()}
    splits = _split_folders([path for path in paths.values() if path and path[0] not in unlabelled])
    listing = Listing(source.root, "split folders of class folders" if splits else "class folders")
    split_of = dict.fromkeys(paths, "")
    if splits:
        listing.findings += [
            stop("beside-splits", f"the folder '{name}' lies beside split folders. Move it into train, val or test.")
            for name in sorted(tops - splits.keys())
        ]
        split_of |= {parent: splits.get(path[0], "test") for parent, path in paths.items() if path}
        paths = _below_splits(paths, splits, unlabelled)
    if skipped := {path[0] for path in paths.values() if path and path[0] in unlabelled}:
        listing.findings.append(
            note(
                "unlabelled",
                f"The images in {some(sorted(skipped))} have no label. If that is a real class, list it under "
                "`classes`.",
            )
        )
        split_of |= {parent: "" for parent, path in paths.items() if path and path[0] in skipped}
    inner = {} if splits else _inner_splits([path for path in paths.values() if path and path[0] not in skipped])
    for parent, path in paths.items():
        if level := next((level for level, name in enumerate(path) if level and name in inner), 0):
            split_of[parent], paths[parent] = inner[path[level]], path[:level] + path[level + 1 :]
            listing.layout = "class folders of split folders"
    depth = source.entry.class_depth
    classed = {parent: path for parent, path in paths.items() if path and path[0] not in skipped}
    class_of = {parent: (_class_of(path, depth),) for parent, path in classed.items()}
    listing.rows = [
        Row(image, image, class_of.get(parent, ()), split_of[parent])
        for image, parent in zip(images, parents, strict=True)
    ]
    sizes = Counter(classed[parent] for parent in parents if parent in classed)
    listing.findings += _check_nesting(sizes, depth, bool(inner))
    listing.findings += _check_class_names({(name, split_of[parent]) for parent, (name,) in class_of.items()})
    return listing


def _check_class_names(in_splits: set[tuple[str, str]]) -> list[Finding]:
    classes = {name for name, _ in in_splits}
    findings = []
    if len(classes) > 1 and names.all_containers(classes) and all(map(_PART_OF_DOWNLOAD.search, classes)):
        findings.append(
            doubt(
                "container-classes",
                f"the classes {some(sorted(classes), 3)} look like parts of a download. If the labels are in a table, "
                "give that as the data, with `columns: {label: NAME}`.",
                "they are the classes",
            )
        )
    # Side by side, `1.1` and `1.10` are surely two classes. Across splits they may be one.
    in_training = {name for name, split in in_splits if split in ("train", "")}
    return findings + ([] if labels.same_numbers(in_training) else labels.same_numbers(classes))


def _subfolders(paths: list[Folder]) -> dict[str, set[str]]:
    children: dict[str, set[str]] = defaultdict(set)
    for path in paths:
        children[path[0]].update(path[1:2])
    return children


def _split_folders(paths: list[Folder]) -> dict[str, str]:
    """The top folders that are splits. A class may be called "train" too, so some split must have subfolders."""
    inside = _subfolders(paths)
    splits = names.splits_among(inside)
    mentioned = {name: split for name in inside if (split := names.split_within(name))}
    for name, split in mentioned.items():
        if any(inside[name] & inside[other] for other in mentioned if mentioned[other] != split):
            splits[name] = split
    plain = any(names.split_named(name) and inside[name] for name in splits)
    decorated = len(set(splits.values())) > 1 and any(inside[name] for name in splits)
    return splits if plain or decorated else {}


def _below_splits(paths: dict[str, Folder], splits: dict[str, str], unlabelled: set[str]) -> dict[str, Folder]:
    """The paths from each split's class folders on, past a doubled level such as `train/train` or `train/images`."""
    by_top: dict[str, dict[str, Folder]] = defaultdict(dict)
    for parent, path in paths.items():
        if path and path[0] in splits:
            by_top[path[0]][parent] = path[1:]
    below = {parent: path if path and path[0] in unlabelled else path[1:] for parent, path in paths.items()}
    classes: set[str] = set()
    for top in sorted(by_top, key=lambda top: splits[top] != "train"):
        remaining = by_top[top]
        while (
            len(level := {path[0] for path in remaining.values() if path}) == 1 and (name := min(level)) not in classes
        ):
            wraps = len({path[1] for path in remaining.values() if len(path) > 1}) > 1
            # Keras needs a folder around test images that have no class.
            dummy = splits[top] != "train" and name.lower() in ("unknown", "all", "all_classes")
            if not (wraps or dummy or names.is_container(name) or names.split_within(name) == splits[top]):
                break
            remaining = {parent: path[1:] for parent, path in remaining.items()}
        classes |= level
        below |= remaining
    return below


def _inner_splits(paths: list[Folder]) -> dict[str, str]:
    """The splits of a layout such as CLASS/train/ beside CLASS/test/, by their folders' names."""
    children = defaultdict(set)
    for path in paths:
        for depth in range(1, len(path)):
            children[path[:depth]].add(path[depth])
    inner: dict[str, str] = {}
    for siblings in children.values():
        splits = names.splits_among(siblings)
        # A class called "train" may lie beside one called "pool", but hardly beside one called "test".
        if len(set(splits.values())) > 1:
            inner |= splits
    return inner


def _class_of(path: Folder, depth: int | None) -> str:
    return names.composed(path[: depth or 1][-1])


def _check_nesting(images: Counter[Folder], depth: int | None, had_inner_splits: bool) -> list[Finding]:
    """Reports subfolders that may be the real classes. `images` has the number of images in each class (sub)folder."""
    if not images:
        return []
    if depth:
        return _check_class_depth(images, depth)
    subfolders = defaultdict(set)
    below: Counter[str] = Counter()  # per class: its images in those subfolders, minus its other images
    for path, count in images.items():
        telling = [name for name in path[1:] if _may_be_a_class(name, path[0])][:1]
        subfolders[path[0]].update(telling)
        below[path[0]] += count if telling else -count
    nested = [top for top, surplus in below.items() if surplus > 0]
    if not nested:
        return []
    uses = Counter(name for top in nested for name in subfolders[top])
    shared = sum(count > 1 for count in uses.values())
    if 2 * shared >= len(uses) and not had_inner_splits:
        text = f"The class folders share the subfolders {some(sorted(uses))}. To make those the classes, add "
        return [note("subfolders", f"{text}`class_depth: 2`.")]
    deepest = max(len(path) for path in images)
    readings = [
        f"`class_depth: {level}` for {some(sorted({_class_of(path, level) for path in images}), 3)}"
        for level in range(1, min(deepest, 3) + 1)
    ]
    return [
        stop(
            "nested-classes",
            f"the class folders have folders inside, which may be the real classes. Add {', or '.join(readings)}.",
        )
    ]


def _may_be_a_class(name: str, parent: str) -> bool:
    words = names.meaningful_words(name)
    return not (names.is_container(name) or names.is_date(name) or (words and words == names.meaningful_words(parent)))


def _check_class_depth(images: Counter[Folder], depth: int) -> list[Finding]:
    if depth > (deepest := max(map(len, images))):
        levels = f"the class folders are only {deepest} deep, not counting splits and a folder around everything"
        return [stop("class-depth", f"{levels}. Set `class_depth: {deepest}`.")]
    findings = []
    if shallow := sorted({"/".join(path) for path in images if len(path) < depth}):
        findings.append(note("class-depth", f"The images directly in {some(shallow)} have that folder as their class."))
    places = Counter(folder[-1] for folder in {path[:depth] for path in images})
    if merged := sorted(name for name, count in places.items() if count > 1):
        findings.append(note("class-depth", f"Folders of one name are one class: {some(merged)}."))
    return findings
