"""Finds the annotated attributes that a phrase such as "black head markings" is about."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from circles.datasets.items import Item

# An attribute's name is a part and a kind, as in "bill shape". Each is given with other words for it.
KINDS = {
    "color": "colour coloration colouration coloring colouring hue shade tint tone",
    "pattern": "patterning marking mark stripe streak streaking bar barring band spot speckle mottled patch",
    "shape": "form outline silhouette profile",
    "length": "",
    "size": "",
    "texture": "",
}
PARTS = {
    "body": "primary overall main dominant plumage feather",
    "head": "face facial cheek",
    "bill": "beak mandible",
    "breast": "chest",
    "belly": "abdomen",
    "crown": "cap",
    "underparts": "underside",
    "upperparts": "upperside",
    "leg": "foot feet",
    "eye": "iris",
    "background": "backdrop habitat landscape",
    "wing": "wingtip",
    "throat": "chin bib",
}
SMALLER_PARTS = {"head": ("crown", "forehead"), "neck": ("nape", "throat"), "tail": ("upper", "under")}
# Words for values that the annotations may lack.
VALUES = {
    "color": "black white grey gray brown red orange yellow green blue purple pink golden dark pale",
    "shape": "curved straight pointed conical round square thick thin slender stout",
    "length": "long short",
}
FILLERS = "a an and as at in its like of on or than the to up very with"


def _stem(word: str) -> str:
    """Gives "spots", "spotted" and "spot" the same stem."""
    stem = re.sub(r"(?<=\w{3})(ish|ed|es|s|e)$", "", word)
    return re.sub(r"(\w)\1$", r"\1", stem)


def _stems(text: str) -> list[str]:
    return [_stem(word) for word in re.findall(r"[^\W_]+", text.casefold()) if word not in FILLERS.split()]


_USUAL = {stem: _stem(word) for word, others in (KINDS | PARTS).items() for stem in _stems(others)}
_KINDS, _BODY = set(map(_stem, KINDS)), frozenset([_stem("body")])
_SMALLER = {_stem(part): set(map(_stem, smaller)) for part, smaller in SMALLER_PARTS.items()}


def _words(text: str) -> set[str]:
    return {_USUAL.get(stem, stem) for stem in _stems(text)}


def by_mention(names: Iterable[str], text: str) -> list[str]:
    """The attributes' names, ordered by the share of their words that the text has. Ties keep their order."""
    words = _words(text)
    return sorted(names, key=lambda name: -len(_words(name) & words) / (len(_words(name)) or 1))


@dataclass(frozen=True)
class _Attribute:
    name: str
    parts: frozenset[str]
    kinds: frozenset[str]
    value_words: frozenset[str]


class Annotations:
    """The attributes that some items have, with their values."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.values: dict[str, set[str]] = defaultdict(set)
        for name, _, value in (trait.partition(": ") for trait in {trait for item in items for trait in item.traits}):
            self.values[name].add(value)
        self._attributes = list(map(self._parsed, sorted(self.values)))
        self._parts = {
            *map(_stem, PARTS),
            *_SMALLER,
            *(part for attribute in self._attributes for part in attribute.parts),
        }
        self._value_words = {word for attribute in self._attributes for word in attribute.value_words}
        self._owners: dict[str, list[_Attribute]] = defaultdict(list)  # by a whole value
        for attribute in self._attributes:
            for value in self.values[attribute.name]:
                self._owners[" ".join(_stems(value))].append(attribute)
        self._named: dict[str, tuple[str, ...]] = {}

    def named(self, phrase: str) -> tuple[str, ...]:
        """The attributes that the phrase names. Several are of one kind: crown and forehead color for "black head"."""
        if phrase not in self._named:
            name = phrase.partition(":")[0].strip()  # an oracle's attribute comes with its value
            self._named[phrase] = (name,) if name in self.values else self._matched(name) or self._matched(phrase)
        return self._named[phrase]

    def _parsed(self, name: str) -> _Attribute:
        words = _words(name)
        kinds = words & _KINDS
        usual = [VALUES[kind] for kind in VALUES if _stem(kind) in kinds]
        value_words = frozenset(_stems(" ".join([*self.values[name], *usual])))
        return _Attribute(name, frozenset(words - kinds) or _BODY, frozenset(kinds), value_words)

    def _matched(self, phrase: str) -> tuple[str, ...]:
        stems = _stems(phrase)
        for position in reversed(range(len(stems) - 1)):  # "eye ring" is the value "eyering", and not about the eye
            if (joined := _stem("".join(stems[position : position + 2]))) in self._value_words:
                stems[position : position + 2] = [joined]
        words = {_USUAL.get(stem, stem) for stem in stems}
        parts = words & self._parts
        parts = parts - _BODY or parts  # "head plumage"
        values = set(stems) - self._parts
        within = parts.union(*(_SMALLER.get(part, ()) for part in parts))
        about = [attribute for attribute in self._attributes if attribute.parts <= (within or _BODY)]
        if kinds := words & _KINDS:
            fitting = [attribute for attribute in about if attribute.kinds <= kinds]
        else:
            fitting = [attribute for attribute in about if attribute.value_words & values or not attribute.kinds]
        if not parts and not (kinds and fitting):
            owners = [candidates for stem in stems if len(candidates := self._owners.get(stem, [])) == 1]
            # "Crest" is a value of one attribute alone, while "red comb" says nothing of the body's colour.
            fitting = owners[0] if owners else fitting if self._owners.keys() & stems[-1:] else []

        def fit(attribute: _Attribute) -> tuple[int, ...]:
            # In "hooked yellow bill", the word that comes first decides.
            first = next(
                (position for position, stem in enumerate(stems) if stem in attribute.value_words & values), len(stems)
            )
            return attribute.parts <= parts, len(attribute.parts & parts), len(attribute.kinds), -first

        best = [attribute for attribute in fitting if fit(attribute) == max(map(fit, fitting))]
        return tuple(attribute.name for attribute in best) if len({attribute.kinds for attribute in best}) == 1 else ()


def attributes_of(item: Item) -> dict[str, set[str]]:
    """The item's true values, by attribute."""
    attributes: dict[str, set[str]] = {}
    for name, _, value in (trait.partition(": ") for trait in item.traits):
        attributes.setdefault(name, set()).add(value)
    return attributes
