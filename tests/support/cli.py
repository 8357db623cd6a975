"""Running the installed command line."""

import subprocess
import sys
from pathlib import Path

MVKUBRIC = str(Path(sys.executable).with_name("mvkubric"))
COMMAND_TIMEOUT_SECONDS = 900


def run_cli(*arguments, prefix=(), **options):
    """Run `mvkubric ARGUMENTS` after the `prefix` command, with `subprocess.run`'s `options`, and capture its text."""
    command = [*prefix, MVKUBRIC, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS, **options)


def run_generate(recipe, output_directory, *arguments, **options):
    """Run `mvkubric generate`, assert that it succeeds, and return the completed process."""
    result = run_cli("generate", recipe, "--out", output_directory, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def get_cli_error(*arguments, **options):
    """Run a command, assert that it fails without a traceback, and return its `error: ` line."""
    result = run_cli(*arguments, **options)
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    error_line = result.stderr.splitlines()[-1]
    assert error_line.startswith("error: "), result.stderr
    return error_line
