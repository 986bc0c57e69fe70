"""Encoders through open_clip: always with trained weights, and with the preprocessing that belongs to them."""

import pickle
from typing import TYPE_CHECKING, Any

import numpy as np

from circles.errors import CirclesError, unknown
from circles.models.entries import EncoderEntry
from circles.models.registry import Backend, Loading

if TYPE_CHECKING:
    from PIL.Image import Image

HUB_WEIGHTS = ("open_clip*.safetensors", "open_clip*.bin")
WEIGHTS = (*HUB_WEIGHTS, "*.safetensors", "*.bin", "*.pth")  # a user's folder may name them in any way


class OpenClipEncoder:
    def __init__(self, entry: EncoderEntry, loading: Loading) -> None:
        import open_clip
        import torch

        from circles.models import torch_setup

        place = loading.place
        assert place
        weights = place if place.is_file() else next((file for name in WEIGHTS for file in place.glob(name)), None)
        if weights is None:
            raise CirclesError(f"{entry.name}: {place} holds no weights. Correct `model`.")
        if entry.architecture:
            name, settings = entry.architecture, {"pretrained": str(weights), **_preprocessing(entry)}
        elif (place / "open_clip_config.json").exists():
            name, settings = f"local-dir:{place}", {}
        else:
            raise CirclesError(
                f"{entry.name}: {place} has no open_clip_config.json, so set `architecture` and `pretrained`."
            )
        try:
            # Unlike create_model, this raises rather than go on with random weights.
            model, self.transform = open_clip.create_model_from_pretrained(name, **(settings | entry.options))
        except (RuntimeError, OSError, ValueError, EOFError, pickle.UnpicklingError) as error:
            raise CirclesError(f"open_clip can't load {weights} as {name}: {str(error)[:200]}") from None
        self.dtype, self.device = getattr(torch, entry.dtype), torch_setup.best_device()
        self.model = torch_setup.prepare(model.to(self.dtype))
        self.is_on_gpu = self.device.startswith("cuda")
        self.tokenizer = open_clip.get_tokenizer(name)

    def prepare_image(self, image: "Image") -> Any:
        return self.transform(image).to(self.dtype)

    def embed_images(self, images: list[Any]) -> np.ndarray:
        import torch

        with torch.inference_mode():
            pixels = torch.stack([image.to(self.device) for image in images])
            return self.model.encode_image(pixels).float().cpu().numpy()

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        import torch

        with torch.inference_mode():
            return self.model.encode_text(self.tokenizer(texts).to(self.device)).float().cpu().numpy()


def _preprocessing(entry: EncoderEntry) -> dict[str, Any]:
    """A file of weights does not say how its images were prepared; open_clip's table of tags does."""
    import open_clip

    if entry.architecture not in open_clip.list_models():
        raise CirclesError(f"{entry.name}: {unknown('architecture', entry.architecture, open_clip.list_models())}")
    tags = open_clip.list_pretrained_tags_by_model(entry.architecture)
    if entry.pretrained is None and "image_mean" in entry.options:
        return {}
    if entry.pretrained not in tags:
        raise CirclesError(
            f"{entry.name}: set `pretrained` to the tag whose preprocessing these weights share ({', '.join(tags)}), "
            "or give `image_mean` and `image_std` under `options`."
        )
    tag = open_clip.get_pretrained_cfg(entry.architecture, entry.pretrained)
    images = {f"image_{key}": tag[key] for key in ("mean", "std", "interpolation", "resize_mode")}
    return images | {"force_quick_gelu": tag.get("quick_gelu", False)}


ENCODER = Backend(OpenClipEncoder, HUB_WEIGHTS)
