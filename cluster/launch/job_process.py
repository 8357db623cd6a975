"""The parent's side of a job process; `worker.job_protocol` is the child's. A crash, leak or hang ends with it."""

import os
import re
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mvkubric.common.errors import MvkubricError
from mvkubric.common.records import Record
from mvkubric.worker.job_protocol import ERROR_PREFIX, PermanentError

_LOG_LINE_COUNT = 60
_SIGNAL_STATUS_OFFSET = 128  # A container runtime reports a signal as this much more than its number.


class JobError(MvkubricError):
    """A job process failed.

    Attributes:
        log: The last lines of its standard error.
        permanent_error: What it reported. None if it crashed or timed out, in which case a retry may succeed.
    """

    def __init__(self, message: str, log: str = "", permanent_error: PermanentError | None = None) -> None:
        """Store the attributes. `message` is the reason in one line."""
        super().__init__(message)
        self.log = log
        self.permanent_error = permanent_error


@dataclass(frozen=True)
class ProcessSpec:
    """How a job process is started and stopped.

    Attributes:
        command: Its command line.
        environment: All of its environment variables.
        shutdown_seconds: How long it may take to exit after its standard input closes.
        kill_command: A command that ends what killing the process would leave running, such as a container.
    """

    command: Sequence[str]
    environment: Mapping[str, str]
    shutdown_seconds: float = 1
    kill_command: Sequence[str] | None = None


def stream_job_results[Result: Record](
    spec: ProcessSpec, job: Record, result_type: type[Result], timeout: float | None = None
) -> Generator[Result]:
    """Start a process, send it `job`, and yield its results. However this ends, the process is gone afterwards.

    Args:
        spec: The process.
        job: Its job.
        result_type: The class of the results.
        timeout: The seconds after which it is killed, or None.

    Raises:
        JobError: If the job fails.
    """
    pipe = subprocess.PIPE
    # In its own session it does not get the terminal's Ctrl-C. Closing its standard input stops it in good order.
    process = subprocess.Popen(
        spec.command, env=spec.environment, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    assert process.stdin and process.stdout and process.stderr
    log: deque[str] = deque(maxlen=_LOG_LINE_COUNT)
    log_lines = (line.decode(errors="replace") for line in process.stderr)
    log_reader = threading.Thread(target=log.extend, args=(log_lines,), daemon=True)
    timed_out = threading.Event()

    def kill_on_timeout() -> None:
        timed_out.set()
        _kill_process(process, spec)

    timer = threading.Timer(timeout or threading.TIMEOUT_MAX, kill_on_timeout)
    timer.daemon = True
    permanent_error = None
    try:
        log_reader.start()
        timer.start()
        with suppress(BrokenPipeError):
            process.stdin.write(job.model_dump_json().encode() + b"\n")
            process.stdin.flush()
        for line in map(bytes.decode, process.stdout):
            if line.startswith(ERROR_PREFIX + "{"):
                permanent_error = PermanentError.model_validate_json(line.removeprefix(ERROR_PREFIX))
            elif line.startswith("{"):
                yield result_type.model_validate_json(line)
        process.wait()
    finally:
        timer.cancel()
        with suppress(BrokenPipeError):
            process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(spec.shutdown_seconds)
        if process.returncode != 0:
            _kill_process(process, spec)
        process.wait()
        log_reader.join(5)

    if permanent_error:
        raise JobError(permanent_error.message, "".join(log), permanent_error)
    if timed_out.is_set() and process.returncode:
        message = f"timed out after {timeout:.0f} s; `generate` and `worker` take a longer --timeout"
        raise JobError(message, "".join(log))
    if process.returncode:
        raise JobError(_describe_exit(process.returncode, log), "".join(log))


def _kill_process(process: subprocess.Popen[bytes], spec: ProcessSpec) -> None:
    if spec.kill_command:
        subprocess.run(spec.kill_command, capture_output=True, check=False)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _describe_exit(status: int, log: Sequence[str]) -> str:
    signal_number = -status if status < 0 else status - _SIGNAL_STATUS_OFFSET
    if signal_number == signal.SIGKILL:
        return "killed by SIGKILL, perhaps for lack of memory"
    if signal_number in signal.valid_signals():
        return f"killed by {signal.Signals(signal_number).name}"
    last_line = next((line.strip() for line in reversed(log) if re.search(r"\w", line)), "it printed nothing")
    return f"exit status {status}: {last_line}"
