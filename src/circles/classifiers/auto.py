"""Methods that try other methods on held-out pool images, and answer with the best."""

from typing import Annotated

from circles.classifiers.successive_halving import SuccessiveHalving
from circles.errors import NotApplicable
from circles.methods.candidates import Candidate, Choice, Trials
from circles.methods.declare import declare
from circles.methods.kinds import Setting, Strategy

WORDINGS = ("What is the name of this?", "Which label fits this image?", "What is this called?")
CLASSIFIER = Candidate("discriminant", can_start=True)


def _fused_candidates(has_model: bool, *, fused_method: str, **_: object) -> list[Candidate]:
    return [CLASSIFIER, Candidate(fused_method)]


@declare(Strategy, "fused", candidates=_fused_candidates, version=2)
def fused(
    trials: Trials, *, fused_method: Annotated[str, Setting(names_a_selector=True)] = "rices", trial_calls: int
) -> Choice:
    """The discriminant's probabilities joined with a VLM method's, by a weight that may be zero."""
    if not trials.applies(0):
        raise NotApplicable("it needs a closed set of classes")
    return SuccessiveHalving(trials, 0, trial_calls, certainty=0.95, alone=False).run([1])


def _auto_candidates(has_model: bool, **_: object) -> list[Candidate]:
    reworded = [Candidate("rices", {"wording": text}, f'rices asked "{text}"') for text in WORDINGS]
    asking = [Candidate("rices", can_start=True), *reworded, Candidate("none"), Candidate("circles")]
    # Not the probe: the discriminant is much the same model, and fitting it for each fold would take minutes.
    free = [Candidate("knn", can_start=True), Candidate("clip-zero-shot")]
    late = [Candidate("rices", {"one_per_image": True}, "rices with one example an image", is_late=True)]
    return [CLASSIFIER, *asking, *free, *late] if has_model else [CLASSIFIER, *free]


@declare(Strategy, "auto", candidates=_auto_candidates, optional_model=True, version=2)
def auto(trials: Trials, *, trial_calls: Annotated[int, Setting(at_least=0)] = 256) -> Choice:
    numbers = range(len(trials.candidates))
    start = next(number for number in numbers if trials.candidates[number].can_start and trials.applies(number))
    # A rival needs more certainty here than in `fused`, because among many rivals one is often lucky.
    return SuccessiveHalving(trials, start, trial_calls, certainty=0.99).run(
        [number for number in numbers if number != start]
    )
