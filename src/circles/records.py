"""What stages hand each other: one JSON object per query."""

from typing import Any

Record = dict[str, Any]


def tokens_spent(prediction: Record) -> int:
    """On one query, over all calls."""
    return int(prediction["prompt_tokens"] + prediction["completion_tokens"] + prediction.get("selection_tokens", 0))
