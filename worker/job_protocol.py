"""The child's side of a job process.

The job is the first line of standard input. Results go to standard output, one JSON line each, and whatever libraries
print goes to standard error. The process ends when standard input closes, so it cannot outlive its parent.
"""

import _thread
import errno
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from typing import NoReturn

from mvkubric.common.errors import MvkubricError, describe_import_error, describe_os_error
from mvkubric.common.records import Record

ERROR_PREFIX = "!"  # Starts the line of a `PermanentError`.
SHUTDOWN_TIMEOUT_SECONDS = 20
_PERMANENT_ERROR_STATUS = 3
_NODE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EXDEV)


class PermanentError(Record):
    """An error that a retry would meet again.

    Attributes:
        message: The cause and the remedy.
        affects_node: Whether other scenes would meet it too on this machine.
    """

    message: str
    affects_node: bool


def serve_job(run_job: Callable[[bytes], Iterable[Record]]) -> NoReturn:
    """Pass the job's JSON to `run_job`, print each result that it yields, and exit."""
    try:
        status = _run_and_report(run_job)
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    os._exit(status)  # Native libraries can hang or crash while the interpreter shuts down.


def _run_and_report(run_job: Callable[[bytes], Iterable[Record]]) -> int:
    result_stream = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(2, 1)
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
    job_json = sys.stdin.buffer.readline()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        for result in run_job(job_json):
            print(result.model_dump_json(), file=result_stream)
        return 0
    except MvkubricError as error:
        permanent_error = PermanentError(message=str(error), affects_node=False)
    except ImportError as error:
        permanent_error = PermanentError(message=describe_import_error(error), affects_node=True)
    except MemoryError:
        traceback.print_exc()
        print("out of memory; lower --workers, or the recipe's resolution, frames or points.count", file=sys.stderr)
        return 1  # Not permanent: a retry may find more free memory.
    except OSError as error:
        if error.errno not in _NODE_ERRNOS:
            raise
        permanent_error = PermanentError(message=describe_os_error(error), affects_node=True)
    print(ERROR_PREFIX + permanent_error.model_dump_json(), file=result_stream)
    return _PERMANENT_ERROR_STATUS


def _exit_with_parent() -> None:
    while os.read(0, 1):
        pass
    _thread.interrupt_main()
    time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
    os._exit(1)
