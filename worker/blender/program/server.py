"""Serves the worker's requests: each calls one method of a service object, and gets one reply."""

import faulthandler
import importlib
import os
import select
import sys
import threading
import time
import traceback
from io import BufferedReader
from typing import BinaryIO, NoReturn

from .messages import read_message, write_message
from .records import Reply, Request, SystemFailure


def run_server(module_name: str, class_name: str) -> NoReturn:
    """Create the service, report that it is ready, and serve requests until standard input closes.

    Args:
        module_name: A module of this package.
        class_name: The service class in that module. Its constructor takes no arguments.
    """
    requests, replies = _detach_standard_streams()
    faulthandler.enable()
    threading.Thread(target=_exit_on_hangup, args=(requests,), daemon=True).start()
    try:
        service = getattr(importlib.import_module(f".{module_name}", __package__), class_name)()
        _write_reply(replies, None)
        while requests.peek(1):
            request = read_message(requests)
            assert isinstance(request, Request)
            _write_reply(replies, getattr(service, request.method)(*request.arguments))
    except BaseException as error:
        traceback.print_exc()
        if isinstance(error, ImportError | MemoryError | OSError):
            _write_reply(replies, _describe_failure(error))
        os._exit(1)
    os._exit(0)  # Blender and TensorFlow can hang or crash while the interpreter shuts down.


def _detach_standard_streams() -> tuple[BufferedReader, BinaryIO]:
    """Return the request and reply pipes. From now on, libraries read nothing and print to standard error."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _exit_on_hangup(requests: BinaryIO) -> None:
    """Exit when the worker closes the pipe or dies, even during a request."""
    poller = select.poll()
    poller.register(requests, select.POLLHUP)
    poller.poll()
    os._exit(0)


def _write_reply(replies: BinaryIO, result: object) -> None:
    sys.stdout.flush()
    write_message(replies, Reply(result, time.process_time()))


def _describe_failure(error: ImportError | MemoryError | OSError) -> SystemFailure:
    if isinstance(error, OSError):
        filename = None if error.filename is None else str(error.filename)
        return SystemFailure("os", error.strerror or str(error), error.errno, filename)
    return SystemFailure("import" if isinstance(error, ImportError) else "memory", str(error))
