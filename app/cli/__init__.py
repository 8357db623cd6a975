"""The command line. This module imports next to nothing, so that even an early Ctrl-C ends it without a traceback."""

import signal
import sys
from types import FrameType

_SIGNAL_STATUS_OFFSET = 128


def main() -> None:
    """Run the command that `sys.argv` names."""
    received_signals = []

    def interrupt(signal_number: int, _: FrameType | None) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    # Schedulers stop a job with SIGTERM, which gets the same clean-up as Ctrl-C.
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell ignores it for a background job.
        signal.signal(signal.SIGINT, interrupt)
    try:
        _run_command()
    except BaseException:
        # An interrupted import can surface as any exception.
        if received_signals:
            sys.exit(_SIGNAL_STATUS_OFFSET + received_signals[0])
        raise


def _run_command() -> None:
    from mvkubric.cli.commands import app
    from mvkubric.common.errors import MvkubricError

    try:
        app(prog_name="mvkubric")
    except MvkubricError as error:
        sys.exit(f"error: {error}")
