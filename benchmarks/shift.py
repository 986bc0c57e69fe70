"""Compares weights and phrases for `circles-shift` and `circles-sweep`, on the pool of `drawn-shortcut` alone.

    python benchmarks/shift.py [--cache FOLDER]

No query of the data set is read. The pool's images take turns as queries, and are then left out of the pool.
"""

import argparse
import itertools
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from circles.config.load import load
from circles.datasets import shortcuts, sources
from circles.datasets.loading import prepare
from circles.evaluation.learners import ridge
from circles.methods.items import Change, Features, Items
from circles.models import hub
from circles.models.encoder import Encoder
from circles.selectors.paper import rices
from circles.selectors.shift import shift, sweep

WEIGHTS = (0.5, 0.75, 1, 1.5, 2, 3)
PHRASES = (
    "{value} {attribute}",
    "{attribute}: {value}",
    "a photo with {value} {attribute}",
    "a photo of {value} {attribute}",
    "the {attribute} is {value}",
    "{value}",
)
FOLDS, SEEDS, SHOTS, STRENGTH = 10, 5, 8, 0.9
BY_IMAGE = {"similarity": "image", "question_similarity": False}
# Each is an attribute that serves as the label, and one that serves as its shortcut.
TASKS = (("belly pattern", "background"), ("head shape", "body color"))


class Trial:
    def __init__(self, cache: Path) -> None:
        config = load(dataset="drawn-shortcut")
        entry = config.datasets[0]
        self.dataset = replace(prepare(entry, sources.ensure(entry, cache / "data"), cache), queries=[])
        self.encoder = Encoder(config.encoder, hub.resolve(config.encoder), cache)
        self.vectors = self.encoder.images(list(map(self.dataset.picture, self.dataset.pool)))
        self.looks = [dict(trait.split(": ") for trait in item.traits) for item in self.dataset.pool]

    def items(self, rows, changes=None) -> Items:
        vectors = self.vectors[rows]
        return Items(list(map(str, rows)), Features(image=vectors, aligned=vectors, changes=changes))

    def texts(self, phrase: str, attribute: str) -> dict[str, np.ndarray]:
        values = self.dataset.vocabulary[attribute]
        phrases = [phrase.format(attribute=attribute, value=value) for value in values]
        return dict(zip(values, self.encoder.texts(phrases), strict=True))

    def exact(self, phrase: str, weight: float) -> float:
        """The share of a shift's top 4 that have the new value and keep the others, as a mean over the attributes."""
        found = defaultdict(list)
        for attribute, fold in itertools.product(self.dataset.vocabulary, range(FOLDS)):
            texts, rows = self.texts(phrase, attribute), range(len(self.looks))
            pool = [row for row in rows if row % FOLDS != fold]
            asked = [(row, new) for row in rows[fold::FOLDS] for new in texts if new != self.looks[row][attribute]]
            changes = [
                [Change(attribute, old, new, texts[new] - texts[old])]
                for row, new in asked
                for old in [self.looks[row][attribute]]
            ]
            queries = self.items([row for row, _ in asked], changes)
            chosen = shift(
                self.items(pool),
                queries,
                shots=4,
                counterfactual_shots=4,
                **BY_IMAGE,
                shift_weight=weight,
            )
            for (row, new), examples in zip(asked, chosen, strict=True):
                wanted = self.looks[row] | {attribute: new}
                found[attribute] += [self.looks[pool[example.index]] == wanted for example in examples]
        return 100 * fmean(map(fmean, found.values()))

    def misled(self, label: str, shortcut: str, phrase: str | None = None, weight: float = 0) -> float:
        """The ridge learner's accuracy on the pool images that thinning removed. With no phrase, that of RICES."""
        items = [
            replace(item, answer=looks[label], extras=((shortcut, looks[shortcut]),))
            for item, looks in zip(self.dataset.pool, self.looks, strict=True)
        ]
        right = []
        for seed in range(SEEDS):
            pool = shortcuts.thinned(replace(self.dataset, pool=items, shortcut=shortcut), STRENGTH, seed)
            asked = sorted(set(range(len(items))) - set(pool))
            if phrase:
                texts = self.texts(phrase, label)
                changes = [
                    Change(label, None, new, vector - np.mean([texts[old] for old in texts if old != new], axis=0))
                    for new, vector in texts.items()
                ]
                chosen = sweep(
                    self.items(pool),
                    self.items(asked, [changes] * len(asked)),
                    shots=SHOTS,
                    counterfactual_shots=SHOTS // 2,
                    **BY_IMAGE,
                    shift_weight=weight,
                )
            else:
                chosen = rices(self.items(pool), self.items(asked), shots=SHOTS)
            for row, examples in zip(asked, chosen, strict=True):
                shown = [pool[example.index] for example in examples]
                answer = ridge(self.vectors[shown], [items[index].answer for index in shown], self.vectors[row])
                right.append(answer == items[row].answer)
        return 100 * fmean(right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("cache"))
    trial = Trial(parser.parse_args().cache)
    print("| Phrase | Weight | Exact |", " | ".join(f"Ridge: {label}" for label, _ in TASKS), "|")
    print("| RICES | | |", " | ".join(f"{trial.misled(*task):.1f}" for task in TASKS), "|")
    for phrase, weight in itertools.product(PHRASES, WEIGHTS):
        figures = [trial.exact(phrase, weight), *(trial.misled(*task, phrase, weight) for task in TASKS)]
        print(f"| {phrase} | {weight} |", " | ".join(f"{figure:.1f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    main()
