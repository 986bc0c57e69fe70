"""A fake encoder with SigLIP's 768 dimensions, for images of 16 by 16 pixels."""

import zlib

import numpy as np


class Encoder:
    def embed_images(self, images):
        return [np.asarray(image.resize((16, 16)), float).ravel() - 127.5 for image in images]

    def embed_texts(self, texts):
        return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=768) for text in texts]
