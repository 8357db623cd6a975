"""The command line's entry point."""

import signal
import subprocess
from pathlib import Path

import pytest

from support.cli import MVKUBRIC
from support.processes import wait_until


@pytest.mark.parametrize("library", ["_multiarray_umath", "pydantic_core"])
def test_interrupt_during_imports_prints_no_traceback(recipe, tmp_path, library):
    # A shell hands a background job its SIGINT ignored.
    command = ["env", "--default-signal", MVKUBRIC, "generate", recipe, "--out", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: library in Path(f"/proc/{process.pid}/maps").read_text())
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130


def test_interrupt_before_arguments_are_parsed_prints_no_traceback(tmp_path):
    """The import of Typer, the first slow one, is where the signal arrives."""
    (tmp_path / "typer.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\n")
    command = ["env", "--default-signal", f"PYTHONPATH={tmp_path}", MVKUBRIC, "--help"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "")
