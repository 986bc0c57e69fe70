"""The one place where images are decoded, so that encoder, model and report see the same picture."""

import hashlib
import io
import os
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence

from circles import limits
from circles.errors import CirclesError
from circles.images import bit_depth
from circles.images.drafts import DRAFTS

T = TypeVar("T")
R = TypeVar("R")
Box = tuple[float, float, float, float]
MIN_SIDE = 28  # Qwen2.5-VL refuses anything smaller
THUMBNAIL_SIDE = 24
LARGE_SIDE = 2048  # a JPEG with a longer side may be decoded at a reduced size
ORIENTATIONS = range(1, 9)  # the valid values of the EXIF tag; 1 is upright
_MALFORMED = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError, struct.error)

SINGLE_PHOTO_FORMATS = ("MPO", "HEIF")  # a phone adds previews, depth maps and the like
SUBFILE_TYPE, REDUCED_OR_MASK = 254, 0b101  # a TIFF tag, and its bits that mark a preview or a mask
PAGE_SIDE = 8  # a TIFF's pages are compared at this size, to find a preview that is not tagged as one
ALIKE = 0.1  # a preview differs from its page by no more than this share of the brightest value

# A transparent image is shown on a backdrop that does not hide its outline.
DEFAULT_BACKDROP, NO_BACKDROP = "white", "none"
BACKDROP_LEVELS = {DEFAULT_BACKDROP: 255, "black": 0, "grey": 128}  # in the order of preference
NEAR = 24  # a colour within this many levels of the backdrop is hidden
MOST_HIDDEN = 0.25  # the share of the outline that a backdrop may hide
OUTLINE_SIDE = 256  # a large image is reduced to about this size before its outline is found

pillow_heif.register_heif_opener()
# Pillow's own guard warns about a phone's 108-megapixel photos and refuses its 200-megapixel ones.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS)


@dataclass(frozen=True)
class Picture:
    """An image by its content, decoded only when somebody needs the pixels."""

    digest: str  # see `_full_digest`
    source: Path | bytes = field(compare=False, repr=False)
    apply_exif: bool = True
    max_side: int = 2048
    draft_side: int | None = None  # see `reduced`

    @property
    def key(self) -> str:
        """Equal for two pictures only if `load` gives the same pixels."""
        draft = f"-draft{self.draft_side}" if self.draft_side else ""
        return f"{self.digest}-{self.max_side}-{'upright' if self.apply_exif else 'stored'}{draft}"

    def reduced(self, side: int) -> "Picture":
        """A large JPEG as its decoder gives it at down to an eighth of the size, with neither side under `side`."""
        return replace(self, draft_side=side) if is_large_jpeg(self.source, 2 * side) else self

    def load(self) -> Image.Image:
        """The picture in RGB, no longer than `max_side`."""
        draft = DRAFTS.get(self.digest, self.draft_side) if self.draft_side else None
        stored, image = (draft, draft) if draft else self._decoded(self.draft_side)[:2]
        if self.apply_exif:
            image = upright(image, _orientation(stored))
        scale = min(self.max_side / max(image.size), max(1, MIN_SIDE / min(image.size)))
        if scale != 1:
            width, height = (max(MIN_SIDE, round(side * scale)) for side in image.size)
            image = image.resize((width, height), Image.Resampling.BICUBIC)
        image = stored.copy() if image is stored else image  # a plain image, not one tied to its file's tags
        image.info.clear()  # otherwise a model's processor may apply the orientation again
        return image

    def overview(self, side: int) -> Image.Image:
        """A grey square of the picture as stored, which is quicker to get than the whole."""
        _, image, box = self._decoded(at_least=side)
        return image.convert("L").resize((side, side), Image.Resampling.BILINEAR, box)

    def content(self) -> bytes:
        """The bytes of its file."""
        data = self.source if isinstance(self.source, bytes) else read_bytes(self.source)
        if content_digest(data) != _parse_digest(self.digest)[0]:
            if isinstance(self.source, bytes):
                raise CirclesError("A picture of the saved file is damaged. Copy the file again, or save it again.")
            raise CirclesError(f"{self.source} changed during the run. Run the command again.")
        return data

    def _decoded(self, at_least: int | None = None) -> tuple[Image.Image, Image.Image, Box | None]:
        """Returns the image as stored, its RGB version, and its box within a JPEG that was decoded at reduced size."""
        data, (_, scale, backdrop) = self.content(), _parse_digest(self.digest)
        try:
            stored = Image.open(io.BytesIO(data))
            drafted = stored.draft(None, (at_least, at_least)) if at_least else None
            stored.load()
            image = _flattened(bit_depth.to_8_bits(stored, scale, data), backdrop)
        except _MALFORMED:
            name = "an image" if isinstance(self.source, bytes) else self.source
            raise CirclesError(f"{name}: damaged, or not an image") from None
        return stored, image, drafted and drafted[1]


def _full_digest(content: str, scale: bit_depth.Scale | None, backdrop: str) -> str:
    """An image's digest: its file's hash, plus a suffix for any scale or backdrop that is not the default."""
    black = f"-black{scale.black:.10g}" if scale and scale.black else ""
    white = f"-white{scale.white:.10g}" if scale else ""
    return content + black + white + ("" if backdrop == DEFAULT_BACKDROP else f"-on{backdrop}")


def _parse_digest(digest: str) -> tuple[str, bit_depth.Scale | None, str]:
    digest, _, backdrop = digest.partition("-on")
    digest, _, white = digest.partition("-white")
    content, _, black = digest.partition("-black")
    return content, bit_depth.Scale(float(black or 0), float(white)) if white else None, backdrop or DEFAULT_BACKDROP


def is_large_jpeg(source: Path | str | bytes, min_side: int = 0) -> bool:
    """Only the header is read. A damaged file is left for its decoding to report."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with suppress(*_MALFORMED, Image.DecompressionBombError), Image.open(file, formats=["JPEG"]) as stored:
        return _is_large_photo(stored) and min(stored.size) >= min_side
    return False


def shown_size(file: Path, max_side: int) -> tuple[int, int] | None:
    """Roughly the size of the file's `Picture`, from the header alone. None if the header can't be read."""
    try:
        with Image.open(file) as image:
            scale = min(1, max_side / max(image.size))
            return round(scale * image.width), round(scale * image.height)
    except _MALFORMED:
        return None


def content_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def read_bytes(path: Path | str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise CirclesError(f"{path}: {error.strerror}") from None


class Checked(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What `check` learns about a readable image."""

    digest: str
    size: tuple[int, int]
    lossless: bool
    orientation: int
    thumbnail: bytes  # a square of RGB pixels, as stored
    pages: int = 1
    values: bit_depth.Values | None = None  # of an image with more than 8 bits a channel

    def on_scale(self, scale: bit_depth.Scale) -> "Checked":
        """A deep image as it looks on that scale. `check` used a scale that fits this image alone."""
        assert self.values
        content, _, backdrop = _parse_digest(self.digest)
        own_scale = bit_depth.scale_of([self.values])
        levels = (own_scale.black + np.linspace(0, own_scale.span, 256) - scale.black) * 255 / scale.span
        return msgspec.structs.replace(
            self,
            digest=_full_digest(content, scale if self.values.needs(scale) else None, backdrop),
            thumbnail=self.thumbnail.translate(levels.clip(0, 255).round().astype(np.uint8).tobytes()),
        )


def check(data: bytes, name: object) -> Checked:
    """Decodes an image to its last pixel, by the same steps as `Picture.load`."""
    try:
        with Image.open(io.BytesIO(data)) as stored:
            if stored.width * stored.height > limits.IMAGE_PIXELS:
                raise Image.DecompressionBombError
            size, exact = stored.size, stored.format in ("PNG", "BMP", "PPM") and stored.mode != "P"
            is_deep = bit_depth.is_deep_grey(stored) or bit_depth.has_deep_colour(stored)
            is_large_photo = _is_large_photo(stored)
            drafted = stored.draft(None, (64, 64))  # a JPEG is still read whole, in a fraction of the time
            stored.load()
            values = bit_depth.values_of(stored, data) if is_deep else None
            scale = own_scale if values and values.needs(own_scale := bit_depth.scale_of([values])) else None
            image = bit_depth.to_8_bits(stored, scale, data)
            backdrop = _backdrop_for(image)
            small = _flattened(image, backdrop).resize(
                (THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, drafted and drafted[1], reducing_gap=4
            )
            digest = _full_digest(content_digest(data), scale, backdrop)
            if is_large_photo and stored.mode == "RGB":
                DRAFTS.put(digest, stored, size)
            return Checked(digest, size, exact, _orientation(stored), small.tobytes(), page_count(stored), values)
    except Image.DecompressionBombError:
        raise CirclesError(f"{name}: more than {limits.IMAGE_PIXELS:,} pixels; scale it down") from None
    except _MALFORMED:
        raise CirclesError(f"{name}: damaged, or not an image") from None


def checked_digest(data: bytes, name: object) -> str:
    """The digest of a readable image that belongs to no data set."""
    return check(data, name).digest


def encode(image: Image.Image, format: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def lossless(image: Image.Image) -> bytes:
    """An image in memory as a file's bytes, with its orientation tag."""
    if bit_depth.is_deep_grey(image):  # a deep image keeps its values, since the data set decides their scale
        plain = Image.fromarray(np.asarray(image))
        return encode(plain, "TIFF", tiffinfo={ExifTags.Base.Orientation: _orientation(image)})
    if isinstance(image, ImageFile.ImageFile) and image.filename and bit_depth.has_deep_colour(image):
        return read_bytes(os.fsdecode(image.filename))  # Pillow would drop the low bytes
    try:
        exif = image.getexif()
        exif.tobytes()
    except (*_MALFORMED, AttributeError):  # Pillow reads tags of a wrong type, but can't write them
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = _orientation(image)
    flat = _flattened(image, _backdrop_for(image))
    return encode(flat.copy(), "PNG", compress_level=1, exif=exif)


def page_count(image: Image.Image) -> int:
    """The number of pages or frames. If a later page is damaged, the file counts as having several."""
    has_more = False
    try:
        has_more = getattr(image, "is_animated", False)
        return _count_pages(image) if has_more else 1
    except _MALFORMED:
        return 1 + has_more


def upright(image: Image.Image, orientation: int) -> Image.Image:
    """The image, turned as the EXIF orientation says."""
    if orientation == 1:
        return image
    turned = image.copy()
    turned.info.clear()  # Pillow would rewrite the file's other tags, and fails on a malformed tag
    turned.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(turned, in_place=True)
    return turned


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation. It is 1, which means upright, if the tag is missing or malformed."""
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(tag) if tag in ORIENTATIONS else 1
    except _MALFORMED:
        return 1


def ahead(function: Callable[[T], R], values: Iterable[T], depth: int = 4) -> Iterator[R]:
    """Like `map`, but computes in threads, at most `depth` results ahead of the caller."""
    with ThreadPoolExecutor(min(depth, 8)) as threads:
        waiting: deque[Future[R]] = deque()
        for value in values:
            waiting.append(threads.submit(function, value))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _is_large_photo(stored: Image.Image) -> bool:
    return stored.format in ("JPEG", "MPO") and max(stored.size) > LARGE_SIDE


def _count_pages(image: Image.Image) -> int:
    """Counts the pages that are not previews. `image` must be at its first page."""
    if image.format in SINGLE_PHOTO_FORMATS:
        return 1
    if image.format != "TIFF":
        return int(getattr(image, "n_frames", 1))
    size, first = image.size, _sketch(image)

    def is_preview(page: Image.Image) -> bool:
        if int(page.getexif().get(SUBFILE_TYPE, 0)) & REDUCED_OR_MASK:
            return True
        is_small = 2 * page.width <= size[0] + 1 and 2 * page.height <= size[1] + 1
        return is_small and np.abs(_sketch(page) - first).max() <= ALIKE

    further = sum(not is_preview(page) for page in ImageSequence.Iterator(image) if page.tell())
    image.seek(0)
    return 1 + further


def _sketch(page: Image.Image) -> np.ndarray:
    values = np.nan_to_num(np.asarray(page.convert("F").resize((PAGE_SIDE, PAGE_SIDE), Image.Resampling.BOX)))
    sketch: np.ndarray = values / (np.abs(values).max() or 1)
    return sketch


def _backdrop_for(image: Image.Image) -> str:
    """The first backdrop that leaves most of the image's outline visible."""
    if not image.has_transparency_data:
        return DEFAULT_BACKDROP
    image = image.convert("RGBA")
    lows, highs = np.array(image.getextrema()).T
    if highs[3] == 0:  # some programs write an alpha channel, and never fill it
        return NO_BACKDROP if (lows != highs).any() else DEFAULT_BACKDROP
    if lows[3] == 255 or highs[:3].min() < 255 - NEAR:
        return DEFAULT_BACKDROP
    pixels = np.asarray(image.reduce(max(image.size) // OUTLINE_SIDE + 1), np.int16)
    outline = _outline(pixels[..., 3])
    colour, weight = pixels[outline > 0, :3], outline[outline > 0]
    hidden = {}
    for name, level in BACKDROP_LEVELS.items():
        hidden[name] = weight[np.abs(colour - level).max(1) <= NEAR].sum()
        if hidden[name] <= MOST_HIDDEN * weight.sum():
            return name
    return min(hidden, key=hidden.__getitem__)


def _flattened(image: Image.Image, backdrop: str) -> Image.Image:
    """The image in RGB, with the backdrop behind its transparent parts."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert("RGBA")
    if backdrop != NO_BACKDROP:
        image = Image.alpha_composite(Image.new("RGBA", image.size, (BACKDROP_LEVELS[backdrop],) * 3), image)
    return image.convert("RGB")


def _outline(alpha: np.ndarray) -> np.ndarray:
    """By how much each pixel is more opaque than its clearest neighbour."""
    clearest = alpha.copy()
    for pixels, neighbours in ((np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:])):
        np.minimum(clearest[pixels], alpha[neighbours], out=clearest[pixels])
        np.minimum(clearest[:, pixels], alpha[:, neighbours], out=clearest[:, pixels])
    outline: np.ndarray = alpha - clearest
    return outline
