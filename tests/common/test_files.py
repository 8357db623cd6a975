import errno
import io
import os
import resource
import signal
import subprocess
import sys
import tarfile
from contextlib import contextmanager

import pytest

from mvkubric.common.archives import unpack_archive, validate_archive, write_tar_gz
from mvkubric.common.cache import ensure_cache_entry, get_cache_entry_path
from mvkubric.common.errors import describe_os_error
from mvkubric.common.files import remove_stale_temporary_files, replace_atomically, write_text_atomically

KILLED_WRITER = """
import os, sys
from pathlib import Path
from mvkubric.common.files import replace_atomically

with replace_atomically(Path(sys.argv[1])) as temporary_path:
    temporary_path.write_text("partial")
    os.kill(os.getpid(), 9)
"""


@contextmanager
def expect_write_failure(expected_path):
    """Limit files to 1,000 bytes, so that `write` fails without a filename, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as error:
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert describe_os_error(error.value) == f"{expected_path}: {os.strerror(errno.EFBIG)}"


def write_single_member_archive(path, name, member_type=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.type = member_type
    member.linkname = "neighbour"
    with tarfile.open(path, "w:gz") as archive:
        archive.addfile(member, io.BytesIO())


@pytest.mark.parametrize("name", ["index.csv", "LICENSE"])
def test_stale_temporary_file_is_removed_and_user_files_are_kept(tmp_path, name):
    user_names = {name, ".paper.draft.md", ".mvkubric-notes.tmp", f".mvkubric-{'0' * 32}.tmp.csv.bak"}
    for user_name in user_names:
        (tmp_path / user_name).write_text("original")
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / name]).returncode == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == len(user_names) + 1
    remove_stale_temporary_files(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(user_names, "original")


def test_failed_write_names_target_and_keeps_its_content(tmp_path):
    target = tmp_path / "index.csv"
    target.write_text("original")
    with expect_write_failure(target):
        write_text_atomically(target, "x" * 5000)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == {target: "original"}


def test_failed_archive_and_cache_writes_name_final_paths(tmp_path):
    source_directory = tmp_path / "source"
    source_directory.mkdir()
    (source_directory / "noise").write_bytes(os.urandom(5000))
    archive_path = tmp_path / "noise.tar.gz"
    with expect_write_failure(archive_path):
        write_tar_gz(archive_path, [source_directory], source_directory)
    write_tar_gz(archive_path, [source_directory], source_directory)
    with expect_write_failure(get_cache_entry_path("unwritable") / "noise"):
        ensure_cache_entry("unwritable", lambda directory: unpack_archive(archive_path, directory))
    assert not get_cache_entry_path("unwritable").exists()


def test_error_about_other_file_keeps_its_path(tmp_path):
    with pytest.raises(FileNotFoundError) as error, replace_atomically(tmp_path / "target"):
        (tmp_path / "missing").read_bytes()
    assert error.value.filename == str(tmp_path / "missing")


@pytest.mark.parametrize(
    ("name", "member_type", "expected_message"),
    [
        ("../escaped", tarfile.REGTYPE, "outside its directory"),
        ("member", tarfile.SYMTYPE, "a link or a device"),
        ("member", tarfile.LNKTYPE, "a link or a device"),
        ("member", tarfile.FIFOTYPE, "a link or a device"),
    ],
)
def test_unsafe_archive_member_is_rejected(tmp_path, name, member_type, expected_message):
    archive_path = tmp_path / "unsafe.tar.gz"
    write_single_member_archive(archive_path, name, member_type)
    with pytest.raises(tarfile.TarError, match=expected_message):
        validate_archive(archive_path)
    with pytest.raises(tarfile.TarError, match=expected_message):
        unpack_archive(archive_path, tmp_path / "output")
    assert list(tmp_path.iterdir()) == [archive_path]


def test_absolute_member_name_is_extracted_inside_directory(tmp_path):
    write_single_member_archive(tmp_path / "absolute.tar.gz", str(tmp_path / "member"))
    unpack_archive(tmp_path / "absolute.tar.gz", tmp_path / "output")
    assert (tmp_path / "output" / tmp_path.relative_to("/") / "member").is_file()
    assert not (tmp_path / "member").exists()
