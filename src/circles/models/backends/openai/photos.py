"""Builds the messages that a server gets, with images that are lossless, or compressed to fit the provider's limits."""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from PIL import Image

from circles.findings import warning
from circles.images.decoding import MIN_SIDE, Picture
from circles.models.entries import ModelEntry
from circles.models.messages import as_messages, data_url, data_url_part
from circles.models.requests import Request

log = logging.getLogger("circles")
SHRINK_FACTOR = 0.8


class Photo(NamedTuple):
    url: str
    size: tuple[int, int]


def sent_size(size: Sequence[int], side: int | None) -> tuple[int, int]:
    scale = min(1, side / max(size)) if side else 1
    return max(MIN_SIDE, round(size[0] * scale)), max(MIN_SIDE, round(size[1] * scale))


class Photos:
    """Encodes a request's images for one server."""

    def __init__(self, entry: ModelEntry) -> None:
        self.entry, self.warned = entry, False
        self.encoded = lru_cache(maxsize=256)(self._encode)

    def of(self, request: Request) -> dict[Picture, Photo]:
        """The result depends on the request alone, so a cached reply stays valid for that request."""
        side, megabytes = self.entry.photo_side, self.entry.limits.most_megabytes
        # JSON may take six bytes for a character, and the choices are sent twice.
        text_bytes = sum(
            6 * len(part) if isinstance(part, str) else 200 for part in (*request.parts, *request.choices * 2)
        )
        while True:
            photos = {picture: self.encoded(picture, side) for picture in request.pictures}
            size = 2000 + text_bytes + sum(len(photos[picture].url) for picture in request.pictures)
            longest = max((max(photo.size) for photo in photos.values()), default=0)
            if not megabytes or size <= megabytes * 1e6 or self.entry.photos == "png" or longest <= 2 * MIN_SIDE:
                return photos
            side = int(longest * SHRINK_FACTOR)
            if not self.warned:
                self.warned = True
                text = (
                    f"{self.entry.name} takes {megabytes:g} MB a request, so the photos of larger ones are scaled "
                    "down. `photo_side` gives all the same size."
                )
                log.warning("%s", warning("scaled_photos", text))

    def _encode(self, picture: Picture, side: int | None) -> Photo:
        image = picture.load()
        if side and max(image.size) > side:
            image = image.resize(sent_size(image.size, side), Image.Resampling.BICUBIC)
        return Photo(data_url(image, self.entry.photos), image.size)


def messages_for(entry: ModelEntry, request: Request) -> list[dict[str, Any]]:
    """The messages that this model gets. A local model gets the exact pixels."""
    if not entry.runs_on.remote:
        return as_messages(request, data_url_part)
    return as_sent(entry, request, Photos(entry).of(request))


def as_sent(entry: ModelEntry, request: Request, photos: Mapping[Picture, Photo]) -> list[dict[str, Any]]:
    has_ids = entry.constraints == "vllm" and entry.photos == "png" and not entry.photo_side

    def image_part(picture: Picture) -> dict[str, Any]:
        cache_id = {"uuid": picture.key} if has_ids else {}
        return {"type": "image_url", "image_url": {"url": photos[picture].url}} | cache_id

    messages = as_messages(request, image_part)
    for message in messages:
        if message["role"] != "user":  # many servers accept only a string in the other roles
            message["content"] = "".join(part["text"] for part in message["content"])
    return messages
