"""Selection on plain vectors."""

from collections.abc import Sequence
from numbers import Real
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from circles.errors import CirclesError, unknown
from circles.methods.declare import of_kind
from circles.methods.items import Example, Features, Items, Vectors, require_pool
from circles.methods.kinds import Selector
from circles.selectors.paper import Similarity


def select(
    method: str,
    pool: Vectors,
    queries: Vectors,
    *,
    shots: int,
    counterfactual_shots: int | None = None,
    captions: ArrayLike | None = None,
    duplicates: Literal["drop", "keep"] = "drop",
    similarity: str = "image",
    question_similarity: bool = True,
    diversity: float = 0.5,
    dpp_scale: float = 0.05,
    seed: int = 0,
    keys: Sequence[str] | None = None,
) -> list[list[Example]]:
    """Choose `shots` examples from the pool for each query, in prompt order. Ties go to the earlier pool row.

    Args:
        method: none, random, rices, muier, mmices, circles, mmices-original, diverse, similar-question or dpp.
        counterfactual_shots: how many of the examples `circles` finds by caption; half by default.
        captions: for `circles`, (queries, attributes, d). A row of NaN is an unusable caption, whose share of
            the budget goes to nearest neighbours.
        duplicates: whether an example that two searches find appears twice, or its place is refilled.
        similarity: how `rices` and `circles` find neighbours: image, image+image-text or image+text-text.
        question_similarity: whether the search by caption also compares questions, where there are any.
        diversity: for `diverse`, from 0 (RICES) to 1 (as unlike each other as possible).
        dpp_scale: for `dpp`, above 0. A larger one gives more varied examples.
        seed, keys: a query's `random` examples depend on these alone. Its key is its position by default.
    """
    known = {name: selector for name, selector in of_kind(Selector).items() if selector.on_plain_vectors}
    for kind, value, valid in (
        ("method", method, known),
        ("value of duplicates", duplicates, ("drop", "keep")),
        ("similarity", similarity, get_args(Similarity)),
    ):
        if not isinstance(value, str) or value not in valid:
            raise CirclesError(unknown(kind, value, valid))
    if not (isinstance(pool, Vectors) and isinstance(queries, Vectors)):
        raise CirclesError("`pool` and `queries` must be circles.Vectors.")
    shots = _whole(shots, "shots")
    counterfactual_shots = shots // 2 if counterfactual_shots is None else counterfactual_shots
    if not 0 <= (counterfactual_shots := _whole(counterfactual_shots, "counterfactual_shots")) <= shots:
        raise CirclesError(f"counterfactual_shots ({counterfactual_shots}) must be from 0 to shots ({shots}).")
    if keys is not None and len(keys) != len(queries):
        raise CirclesError(f"There are {len(keys)} keys for {len(queries)} queries.")
    if not (isinstance(dpp_scale, Real) and dpp_scale > 0):
        raise CirclesError(f"`dpp_scale` must be a number above 0, not {dpp_scale!r}.")
    declared = known[method]
    if declared.zero_shot or not shots:
        return [[] for _ in range(len(queries))]
    require_pool(shots, len(pool))
    offered = {
        "shots": shots,
        "counterfactual_shots": counterfactual_shots,
        "duplicates": duplicates,
        "similarity": similarity,
        "question_similarity": question_similarity and not (pool.question is None and queries.question is None),
        "diversity": diversity,
        "dpp_scale": dpp_scale,
        "seed": _plain(seed),
    }
    arguments = {**declared.defaults, **{key: offered[key] for key in declared.keywords if key in offered}}
    examples, asked = _items(pool, None), _items(queries, keys)
    if "captions" in declared.needs_with(arguments):
        asked.features.caption_vectors = _caption_vectors(captions, len(queries))
    chosen: list[list[Example]] = declared.fit(examples, **arguments).select(asked)
    return chosen


class _PlainItems(Items):
    @property
    def question(self) -> np.ndarray:
        if self.features.question is None:
            raise CirclesError("This method compares questions: pass `question=` to both Vectors.")
        return self.features.question


def _items(vectors: Vectors, keys: Sequence[str] | None) -> Items:
    rows = range(len(vectors))
    features = Features(image=vectors.image, aligned=vectors.image, question=vectors.question)
    return _PlainItems(
        list(map(str, rows)), features, keys=[(_plain(key),) for key in (rows if keys is None else keys)]
    )


def _plain(value: object) -> object:
    """The value in a form that JSON can hold, so that it can be hashed."""
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | int | float | tuple | list | dict | None) else str(value)


def _whole(value: object, name: str) -> int:
    if not isinstance(value, int | np.integer):
        raise CirclesError(f"`{name}` must be a whole number, not {value!r}.")
    return int(value)


def _caption_vectors(captions: ArrayLike | None, queries: int) -> np.ndarray:
    vectors = np.asarray([] if captions is None else captions, np.float32)
    if vectors.ndim != 3 or len(vectors) != queries or not vectors.shape[1]:
        raise CirclesError(f"`captions` must have the shape ({queries}, attributes, d), not {vectors.shape}.")
    return vectors
