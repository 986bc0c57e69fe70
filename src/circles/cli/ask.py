"""`circles ask`: answers for new images."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from circles.api.answerer import Answer, Answerer
from circles.cli import options
from circles.config.load import load, merged
from circles.errors import CirclesError
from circles.findings import clipped
from circles.images.inspection import inspect_one
from circles.labelling.examples import Setup


def main(arguments: Namespace) -> int:
    settings = options.overrides(arguments)
    config = load(options.config_files(arguments), settings)  # rejects a key like `model`, which Answerer accepts
    if not (arguments.data or arguments.configfile or "datasets" in settings):
        raise CirclesError("Say where the examples are, with --data.")
    if arguments.sheet:
        from circles.cli import contact_sheet

        sheet = contact_sheet.output(arguments.sheet, config.cache_dir, arguments.images)
    for image in arguments.images:  # a bad image stops the command before any model is loaded
        inspect_one(image)
    name = arguments.method or "circles"
    model, method = map(options.entry, (arguments.model, name))
    data, files = list(map(options.entry, arguments.data)), options.config_files(arguments)
    if len(data) > 1:  # as in `label`, a later entry adds to the first, and corrects it
        answerer = Answerer._of(Setup(data, (), method, model, files, settings).session(reduces_photos=False))
    else:
        answerer = Answerer(next(iter(data), None), model, method, **merged(files, settings))
    for note in answerer.notes if len(data) < 2 else ():  # `Setup` has logged its own
        print(note, file=sys.stderr)
    if not arguments.method:
        print("This uses the method circles. `--method auto` finds what works best on your examples.", file=sys.stderr)
    if explanation := answerer.explanation:
        print(clipped(f"{name}: {explanation}", 1000), file=sys.stderr)
    answers = []
    for image in arguments.images:
        answers.append(answer := answerer.ask(image, arguments.question, arguments.choice))
        print(json.dumps(_as_json(image, answer)) if arguments.json else _as_text(image, answer), flush=True)
    if arguments.sheet:
        contact_sheet.save(contact_sheet.of_answers(answers, name), sheet)
    return 0


def _as_json(image: Path, answer: Answer) -> dict[str, Any]:
    examples = [{"id": example.id, "source": example.source, "answer": example.answer} for example in answer.examples]
    facts = {
        name: getattr(answer, name) for name in ("question", "attributes", "captions", "tokens", "confidence", "scores")
    }
    return {"image": str(image), "prediction": answer.text, **facts, "examples": examples}


def _as_text(image: Path, answer: Answer) -> str:
    lines = [f"{image}: {answer.text}"]
    lines += [] if answer.confidence is None else [f"  confidence      {answer.confidence:.0%}"]
    lines += [f"  attribute       {attribute or '(none)'}" for attribute in answer.attributes]
    lines += [
        f"  caption         {caption or '(unusable, so neighbours took its place)'}" for caption in answer.captions
    ]
    lines += [f"  {example.source:15} {example.answer}  ({example.id})" for example in answer.examples]
    # Control characters are escaped, because a terminal would obey those in a label or a reply.
    return "\n".join("".join(char if char.isprintable() else repr(char)[1:-1] for char in line) for line in lines)
