"""User-facing errors, and one-line descriptions of the exceptions that libraries raise."""

import platform
import re

SYSTEM_LIBRARIES = "libatomic1 libgl1 libllvm19 libsm6 libx11-6 libxfixes3 libxi6 libxkbcommon0 libxrender1"

# Ray has no build for a later Python.
GENERATE_PYTHON_VERSION = "3.14"
MAX_DESCRIPTION_LENGTH = 200


class MvkubricError(Exception):
    """A permanent error, whose one-line message names the cause and the remedy."""


class InvalidFileError(MvkubricError):
    """A dataset file that is missing, corrupt or inconsistent.

    Attributes:
        file: The file's path.
        problem: The rest of the message after the path, such as "is missing".
    """

    def __init__(self, file: str, problem: str) -> None:
        super().__init__(file, problem)
        self.file = file
        self.problem = problem

    @staticmethod
    def from_read_error(file: str, error: Exception) -> InvalidFileError:
        """Return the error for a `file` whose decoder raised `error`."""
        return InvalidFileError(file, f"cannot be read: {describe_error(error)}")

    def __str__(self) -> str:
        return f"{self.file} {self.problem}"


def describe_error(error: BaseException) -> str:
    """Return the message of a library's `error` as one line of at most `MAX_DESCRIPTION_LENGTH` characters."""
    message = " ".join(str(error).split())[:MAX_DESCRIPTION_LENGTH]
    if isinstance(error, KeyError):
        return f"it lacks {message}"
    return message or type(error).__name__


def describe_os_error(error: OSError) -> str:
    """Return `error` as "path: reason", or as the reason alone if it has no path."""
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    return error.strerror or str(error)


def describe_import_error(error: ImportError) -> str:
    """Return the cause and the remedy of an `error` from importing a library of the `generate` extra."""
    if isinstance(error, ModuleNotFoundError):
        message = f"{error.name} is not installed; install mvkubric with its `generate` extra"
        python_version = platform.python_version()
        if python_version.startswith(f"{GENERATE_PYTHON_VERSION}."):
            return message
        return f"{message} on Python {GENERATE_PYTHON_VERSION}, because Ray has no build for Python {python_version}"
    cause = str(error).partition("\n")[0]
    if re.search(r"lib\w+\.so", cause):
        return f"{cause}; on Debian, run: apt install {SYSTEM_LIBRARIES}"
    return f"{cause}; install the package versions that constraints.txt lists"
