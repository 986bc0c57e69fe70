"""Keeps keys and passwords that a config holds out of every file.

Each secret moves into an environment variable, which jobs inherit, and a placeholder takes its place in the settings.
"""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from circles.errors import CirclesError
from circles.storage.hashing import digest

PREFIX = "CIRCLES_SECRET_"
_PLACEHOLDER = re.compile(rf"\$\{{({PREFIX}\w+)\}}")
# These match the end of a setting's name. A certain secret can't change a result, so it is not hashed.
_CERTAIN = re.compile(
    r"((api|access|secret|private|subscription|account)_?keys?|(api|access|auth|bearer|hf|hub|refresh|session)_?tokens?"
    r"|secrets?|password|passwd|passphrase|authori[sz]ation|cookies?)$"
)
_POSSIBLE = re.compile(
    r"(^|_)(keys?|token|auth|bearer|credentials?|creds|headers|pass|pwd?|sig|signature|dsn|connection_string)$"
)
_OF_A_TOKENIZER = re.compile(r"(bos|eos|pad|unk|sep|cls|mask|image|stop)_token$")
_LOOKS_SECRET = re.compile(r"(Bearer|Basic) [\w.~+/=-]{12,}|sk-[\w-]{12,}|hf_[A-Za-z0-9]{20,}|AIza[\w-]{30,}")
_IN_A_URL = re.compile(
    r"(?<=://)(?P<user>[^/\s]+)(?=@)|(?P<name>[?&][\w.-]*(key|token|secret|password|sig|signature|auth)=)(?P<value>[^&#\s]+)",
    re.I,
)
_Swap = Callable[[Any, bool], Any]  # takes a secret and whether it is certain. None leaves a setting out


def concealed(settings: Any) -> Any:
    """The settings with a placeholder for each secret."""
    return _swapped(settings, _placeholder)


def revealed(settings: Any) -> Any:
    """The settings with each secret back in its place."""
    if isinstance(settings, dict):
        return {name: revealed(value) for name, value in settings.items()}
    if isinstance(settings, list | tuple):
        return type(settings)(map(revealed, settings))
    if not isinstance(settings, str):
        return settings
    if whole := _PLACEHOLDER.fullmatch(settings):
        return _secret(whole[1])
    return _PLACEHOLDER.sub(lambda match: _secret(match[1]), settings)


def for_hashing(settings: Any) -> Any:
    """The settings without secrets. A setting such as `key` may be no secret, so its hash stays."""
    # A certain secret goes first, so that it need not be at hand.
    settings = _swapped(settings, lambda value, is_certain: None if is_certain else value)
    return _swapped(revealed(settings), lambda value, is_certain: None if is_certain else digest(value)[:12])


def within(settings: Any) -> list[str]:
    """The secrets behind the placeholders. Of `Bearer KEY` or `user:password`, the last part is listed too."""
    secrets = [str(_secret(name)) for name in _PLACEHOLDER.findall(str(settings))]
    return [part for secret in secrets for part in dict.fromkeys([secret, re.split("[ :]", secret)[-1]]) if part]


def known() -> list[str]:
    """The secrets that this process or its parent has concealed."""
    return within([f"${{{name}}}" for name in os.environ if name.startswith(PREFIX)])


def scrubbed(text: str, secrets: Iterable[str] | None = None) -> str:
    """The text with stars for `secrets`. The default is every concealed secret that is no ordinary word."""
    if secrets is None:
        secrets = filter(is_distinctive, known())
    for secret in secrets:
        escaped = json.dumps(secret)[1:-1]
        for spelling in (secret, escaped, escaped.replace("/", "\\/")):
            text = text.replace(spelling, "***")
    return text


def is_distinctive(secret: str) -> bool:
    """A word such as `ollama`, which some servers want in a key's place, may well be part of an answer."""
    return len(secret) >= (16 if secret.isalpha() else 6)


def _swapped(value: Any, swap: _Swap, is_possible: bool = False, is_certain: bool = False) -> Any:
    if isinstance(value, dict):
        kept = {}
        for name, inner in value.items():
            words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name)).lower()
            possible = is_possible or bool(_POSSIBLE.search(words) and not _OF_A_TOKENIZER.search(words))
            new = _swapped(inner, swap, possible, is_certain or bool(_CERTAIN.search(words)))
            if new is not None or inner is None:
                kept[name] = new
        return kept
    if isinstance(value, list | tuple):
        return type(value)(_swapped(inner, swap, is_possible, is_certain) for inner in value)
    if is_certain and type(value) in (str, int) and value != "":
        return swap(value, True)
    if not isinstance(value, str) or not value:
        return value
    if (looks_secret := bool(_LOOKS_SECRET.fullmatch(value))) or is_possible:
        return swap(value, looks_secret)
    if "://" not in value:
        return value
    return _IN_A_URL.sub(lambda url: (url["name"] or "") + (swap(url["user"] or url["value"], True) or "***"), value)


def _placeholder(secret: Any, _: bool) -> str:
    if isinstance(secret, str) and _PLACEHOLDER.fullmatch(secret):
        return secret
    stored = json.dumps(secret)
    known = (name for name, value in os.environ.items() if name.startswith(PREFIX) and value == stored)
    # The name is random, so that it tells nothing about the secret and stands for no other in another process.
    os.environ[name := next(known, PREFIX + uuid.uuid4().hex)] = stored
    return f"${{{name}}}"


def _secret(name: str) -> Any:
    if name not in os.environ:
        raise CirclesError(
            f"A key of the settings is missing, because circles writes none to a file. Put the key in the place of "
            f"${{{name}}}. On a cluster, let jobs inherit the environment. For a saved file, give `load` the "
            "model's or encoder's entry again, with the key."
        )
    return json.loads(os.environ[name])
