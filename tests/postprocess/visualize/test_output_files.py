"""`preview`, `report` and `view --video` replace only the files that they wrote."""

import re
from pathlib import Path

import av
import pytest
from PIL import Image

import mvkubric
from support.cli import run_cli

COMMANDS = {
    ".gif": mvkubric.preview,
    ".html": mvkubric.report,
    ".mp4": lambda dataset, path: mvkubric.view(dataset, video=path),
}
# The start of a report of release 0.2.0.
UNMARKED_REPORT = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>demo: dataset report</title>
<style>
:root { color-scheme: light dark; --one: #2f7ed8; --two: #d9730d; }
"""


@pytest.fixture
def source(format1):
    return format1 / "dataset"


def write_user_file(path):
    """Write a valid file of the type that the suffix of `path` names, and return its content."""
    image = Image.new("RGB", (16, 16), "red")
    if path.suffix == ".gif":
        image.save(path, comment="made with mvkubric and edited")
    elif path.suffix == ".html":
        path.write_text("<!doctype html><title>mvkubric: dataset report</title>")
    else:
        with av.open(str(path), "w") as container:
            stream = container.add_stream("libx264", 12, width=16, height=16)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
            container.mux(stream.encode())
    return path.read_bytes()


@pytest.mark.parametrize("suffix", COMMANDS)
@pytest.mark.parametrize("is_valid", [True, False])
def test_user_file_at_explicit_path_is_refused(source, tmp_path, suffix, is_valid):
    path = tmp_path / f"résumé 1{suffix}"
    content = write_user_file(path) if is_valid else b"notes"
    path.write_bytes(content)

    with pytest.raises(mvkubric.MvkubricError, match=re.escape(f"{path} exists")):
        COMMANDS[suffix](source, path)

    assert path.read_bytes() == content


@pytest.mark.parametrize("suffix", COMMANDS)
def test_empty_file_and_own_output_are_replaced(source, format1, tmp_path, suffix):
    path = tmp_path / f"output{suffix.upper()}"
    path.touch()

    COMMANDS[suffix](source, path)
    first_content = path.read_bytes()
    COMMANDS[suffix](format1 / "subset", path)

    assert first_content
    assert path.read_bytes() != first_content


def test_report_of_previous_release_is_replaced(source, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(UNMARKED_REPORT)

    mvkubric.report(source, path)

    assert "Contact sheets" in path.read_text()


def test_default_preview_takes_next_free_name(source):
    content = write_user_file(source / "preview.gif")
    (source / "preview-2.gif").symlink_to("unmounted/preview.gif")

    assert mvkubric.preview(source) == source / "preview-3.gif"
    assert mvkubric.preview(source) == source / "preview-3.gif"
    assert (source / "preview.gif").read_bytes() == content
    assert (source / "preview-2.gif").is_symlink()


def test_default_report_takes_next_free_name(source, tmp_path):
    content = write_user_file(tmp_path / "report.html")

    result = run_cli("report", source, cwd=tmp_path)

    assert Path(result.stdout.strip()).name == "report-2.html"
    assert "Contact sheets" in (tmp_path / "report-2.html").read_text()
    assert (tmp_path / "report.html").read_bytes() == content


@pytest.mark.parametrize("suffix", COMMANDS)
def test_path_in_frame_directory_is_refused(source, suffix):
    path = source / f"train/2/trial/img/view_0/output{suffix}"

    with pytest.raises(mvkubric.MvkubricError, match="holds a trial's frames"):
        COMMANDS[suffix](source, path)

    assert not path.exists()


@pytest.mark.parametrize("suffix", COMMANDS)
def test_other_suffix_is_refused(source, tmp_path, suffix):
    with pytest.raises(mvkubric.MvkubricError, match=re.escape(f"must end in {suffix}")):
        COMMANDS[suffix](source, tmp_path / "output.png")
