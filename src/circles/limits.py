"""Sizes beyond which input is refused. docs/your-images.md lists them."""

IMAGE_PIXELS = 250_000_000
TABLE_BYTES = 2**30
CONFIG_BYTES = 2**20
CONFIG_VALUES = 100_000
TEXT_CHARACTERS = 20_000
GRID_CELLS = 10_000
