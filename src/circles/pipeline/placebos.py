"""The two placebos for counterfactual examples: random examples in their place, and another query's caption."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence

from circles.datasets.items import Item
from circles.errors import NotApplicable
from circles.methods.items import Example
from circles.pipeline.records import Captions
from circles.storage.hashing import digest


def with_random_counterfactuals(examples: Sequence[Example], query: Item, pool_size: int, seed: int) -> list[Example]:
    """The examples, with a random one in the place of each counterfactual.

    The random examples get no caption. A heading that promised a resemblance would mislead the model, and so flatter
    the true counterfactuals.
    """
    generator = random.Random(digest("placebo", seed, query.digest, query.question))
    taken = {example.index for example in examples if example.source != "counterfactual"}
    replaced = []
    for example in examples:
        if example.source == "counterfactual":
            while (index := int(generator.random() * pool_size)) in taken:
                pass
            taken.add(index)
            example = Example(index, "random")
        replaced.append(example._replace(shared=False))
    return replaced


def caption_donors(queries: Sequence[Item], written: Mapping[str, Captions], seed: int) -> list[int]:
    """For each query, the position of the query whose captions it gets. That query shows another image.

    A query without a usable caption keeps its own, so that the same queries fall back as without the placebo.
    """
    order = [
        position
        for position, query in enumerate(queries)
        if query.id in written and any(caption.caption for caption in written[query.id].captions)
    ]
    order.sort(key=lambda position: digest("shuffled captions", seed, queries[position].split_group))
    images = [queries[position].split_group for position in order]
    if len(set(images)) == 1:
        raise NotApplicable("`+shuffled-captions` needs captions of at least two images")
    donors, step = list(range(len(queries))), max(Counter(images).values(), default=0)
    for place, position in enumerate(order):
        later = ((place + step + further) % len(order) for further in range(len(order)))
        donors[position] = order[next(other for other in later if images[other] != images[place])]
    return donors
