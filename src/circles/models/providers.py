"""The known servers and hosted APIs: their addresses, keys and limits."""

import os
import re
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from circles.common.presets import presets
from circles.errors import unknown


@dataclass(frozen=True)
class Provider:
    base_url: str | None = None
    api_key_env: str | None = None
    needs_key: bool = True  # otherwise the key is sent only if its variable is set
    address_env: str | None = None  # the variable from which the provider's own client takes another address
    address_path: str = ""  # what follows that address
    address_port: int | None = None  # where that address may lack its scheme and host too
    photos: str = "png"
    photo_side: int | None = None
    concurrency: int = 16
    most_images: int | None = None  # in one request
    most_megabytes: float | None = None
    image_tokens: tuple[tuple[int, int], ...] = ()  # of a square, by its side; for estimates until they are measured
    cuts_prompts: bool = False  # It shortens long prompts without an error.

    @property
    def is_hosted(self) -> bool:
        return bool(self.api_key_env) and self.needs_key

    @property
    def moved_to(self) -> str | None:
        """The provider's address from its environment variable, if that is set."""
        if not (address := os.environ.get(self.address_env or "", "").strip().rstrip("/")):
            return None
        if self.address_port and "://" not in address:
            try:
                parts = urlsplit(f"//{address}")
                port = "" if parts.port else f":{self.address_port}"
            except ValueError:
                raise ValueError(f"the variable {self.address_env} holds no address. Correct or unset it.") from None
            address = f"http://{'' if parts.hostname else '127.0.0.1'}{parts.netloc}{port}{parts.path}"
        return address.removesuffix(self.address_path) + self.address_path


@cache
def providers() -> dict[str, Provider]:
    return {name: Provider(**keys) for name, keys in presets()["providers"].items()}


def with_provider(given: Any) -> Any:
    """A model's entry, with what its short name or its `provider` implies."""
    entry = {"name": given} if isinstance(given, str) else given
    if not isinstance(entry, dict):
        return given
    if "backend" in entry:
        # A back end that is named after a provider takes its address from the environment, as its own client does.
        namesake = providers().get(str(entry["backend"]))
        is_moved = namesake and namesake.moved_to and not entry.keys() & {"base_url", "provider"}
        return _address_and_key(namesake, entry) | entry if namesake and is_moved else given
    short = entry.get("model", entry.get("name"))
    if "provider" not in entry and (match := re.fullmatch(r"([A-Za-z][\w.-]+):(.*)", str(short))):
        if not match[2].strip():
            raise ValueError(f"give the model's name after '{match[1]}:'.")
        entry = {"name": short, **entry, "provider": match[1], "model": match[2]}
    if (name := entry.get("provider")) is None:
        return given
    provider = provider_named(name)
    implied = {"backend": "openai", "photos": provider.photos, "photo_side": provider.photo_side}
    implied |= {"concurrency": provider.concurrency}
    return implied | _address_and_key(provider, entry) | entry


def _address_and_key(provider: Provider, entry: dict[str, Any]) -> dict[str, Any]:
    """A provider's key goes only to its usual address or the environment's, unless `api_key_env` is set."""
    address = str(entry.get("base_url", provider.moved_to or provider.base_url)).rstrip("/")
    if address not in (provider.base_url, provider.moved_to):
        return {}
    has_key = provider.needs_key or os.environ.get(provider.api_key_env or "", "").strip()
    return {"base_url": address, "api_key_env": provider.api_key_env if has_key else None}


def provider_named(name: object) -> Provider:
    if not isinstance(name, str) or name not in providers():
        raise ValueError(unknown("provider", name, providers()))
    return providers()[name]
