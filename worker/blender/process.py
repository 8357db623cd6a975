"""Starts Blender in one of its environments, and calls the methods of a service in `program`."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from types import NoneType

from mvkubric.common.errors import MvkubricError, describe_import_error
from mvkubric.worker.blender.environment import EnvironmentName, ensure_blender_environment
from mvkubric.worker.blender.program.messages import read_message, write_message
from mvkubric.worker.blender.program.records import Reply, Request, SystemFailure

LAUNCH_SCRIPT = Path(__file__).parent / "program" / "launch.py"
LOG_LINE_COUNT = 30
EXIT_TIMEOUT_SECONDS = 10
# Kubric reads files through TensorFlow, which by default asks a cloud's metadata address for credentials.
METADATA_OPT_OUT_VARIABLES = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}


class BlenderCrashError(RuntimeError):
    """Blender exited during a request. This is not an `MvkubricError`, because a retry may succeed."""


class BlenderProcess:
    """A running Blender. It exits when it is closed, or when this process dies.

    Args:
        environment_name: The environment to run in. It is installed first if it is not ready.
        module_name: The module of `program` that defines the service.
        class_name: The service's class.

    Attributes:
        scratch_directory: A directory for both processes, which `close` removes. It is also Blender's TMPDIR.
        cpu_seconds: The CPU time of all of Blender's threads, up to its last reply.

    Raises:
        MvkubricError: The environment cannot be installed, or a system library is missing.
    """

    def __init__(self, environment_name: EnvironmentName, module_name: str, class_name: str) -> None:
        self._interpreter = ensure_blender_environment(environment_name)
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="mvkubric-", ignore_cleanup_errors=True)
        self.scratch_directory = Path(self._temporary_directory.name)
        self.cpu_seconds = 0.0
        # -I ignores PYTHONPATH and the user's site-packages, which belong to another Python version.
        self._process = subprocess.Popen(
            [self._interpreter, "-I", "-u", LAUNCH_SCRIPT, module_name, class_name],
            env={**os.environ, **METADATA_OPT_OUT_VARIABLES, "TMPDIR": str(self.scratch_directory)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout
        self._log_lines: deque[str] = deque(maxlen=LOG_LINE_COUNT)
        self._log_thread = threading.Thread(target=self._forward_log, daemon=True)
        self._log_thread.start()
        self._exchange_messages(None)

    @property
    def pid(self) -> int:
        """Blender's process id."""
        return self._process.pid

    def call_method(self, method: str, *arguments: object) -> None:
        """Call a method of the service that returns nothing. `get_result` lists the errors."""
        self.get_result(NoneType, method, *arguments)

    def get_result[Result](self, result_type: type[Result], method: str, *arguments: object) -> Result:
        """Call a method of the service, and return its result. After any error, Blender has been closed.

        Args:
            result_type: The class of the result.
            method: The method's name.
            *arguments: JSON values, NumPy arrays and the records of `program.records`.

        Raises:
            BlenderCrashError: Blender exited, or the method raised an exception other than the following.
            MemoryError: The method raised it.
            OSError: The method raised it.
        """
        result = self._exchange_messages(Request(method, arguments))
        assert isinstance(result, result_type)
        return result

    def close(self) -> None:
        """Stop Blender and wait for it, so that `getrusage(RUSAGE_CHILDREN)` counts it. A second call does nothing."""
        with suppress(BrokenPipeError):
            self._requests.close()
        try:
            self._process.wait(EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log_thread.join(EXIT_TIMEOUT_SECONDS)
        self._replies.close()
        self._temporary_directory.cleanup()

    def _forward_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as log:
            for encoded_line in log:
                line = encoded_line.decode(errors="replace")
                self._log_lines.append(line)
                sys.stderr.write(line)

    def _exchange_messages(self, request: Request | None) -> object:
        """Send `request` and return its result. With None, wait for the reply that reports the start."""
        try:
            if request is not None:
                write_message(self._requests, request)
            reply = read_message(self._replies)
        except BrokenPipeError, EOFError:
            self.close()
            raise self._make_crash_error() from None
        except BaseException:
            self.close()
            raise
        assert isinstance(reply, Reply)
        self.cpu_seconds = reply.cpu_seconds
        if isinstance(reply.result, SystemFailure):
            self.close()
            raise self._convert_failure(reply.result)
        return reply.result

    def _convert_failure(self, failure: SystemFailure) -> Exception:
        if failure.kind == "memory":
            return MemoryError(failure.message)
        if failure.kind == "os":
            return OSError(failure.error_number, failure.message, failure.filename)
        if re.search(r"lib[\w+-]+\.so", failure.message):
            return MvkubricError(f"Blender cannot start: {describe_import_error(ImportError(failure.message))}")
        return MvkubricError(
            f"Blender's environment is damaged ({failure.message}); delete {self._interpreter.parent.parent}, "
            "and the next run installs it again"
        )

    def _make_crash_error(self) -> BlenderCrashError:
        status = self._process.returncode
        log = "".join(self._log_lines).rstrip()
        if status >= 0:
            summary = f"Blender exited with status {status}: {log.rpartition('\n')[2] or 'it printed nothing'}"
        elif -status == signal.SIGKILL:
            summary = "Blender was killed by SIGKILL, perhaps for lack of memory"
        else:
            summary = f"Blender was killed by {signal.Signals(-status).name}"
        # The summary is last, because the driver reports the last line of a failed worker's log.
        return BlenderCrashError(f"Blender's last log lines:\n{log}\n{summary}")
