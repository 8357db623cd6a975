"""Measuring the CPU time of pipeline stages."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class StageTimer:
    """Accumulates CPU time by stage: `with timer("physics"): ...`.

    Only the calling thread's time is counted, so that concurrent stages are measured separately.

    Attributes:
        seconds: CPU seconds by stage name.
    """

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        """Add the CPU time of the `with` block to `seconds[stage]`."""
        start_time = time.thread_time()
        yield
        self.seconds[stage] += time.thread_time() - start_time
