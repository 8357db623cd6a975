"""Progress reports of long-running operations."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """One progress report.

    Attributes:
        done: Completed items, such as scenes or shards. `generate` adds the rendered fraction of running scenes.
        total: The number of items.
        note: A message for the user, or None.
    """

    done: float
    total: int
    note: str | None = None


ProgressCallback = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """Discard `progress`. This is the callback for callers that display nothing."""
