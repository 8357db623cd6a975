"""Shards, the index, and what a dataset remembers about how it is stored."""

import csv
import hashlib
import io
import os
import shutil
import subprocess
import tarfile

import pytest

import mvkubric
from support.cli import get_cli_error, run_generate
from support.files import hash_files

SCENES = "test=1,train=2-3"


def list_shard_names(root):
    return sorted(path.name for path in root.glob("data/*.tar"))


def test_card_commands_check_and_extract_shards(dataset, dataset_copy):
    for split in ("train", "test"):
        shutil.rmtree(dataset_copy / split)
    commands = 'sha256sum -c SHA256SUMS --ignore-missing && for f in data/*.tar; do tar -xf "$f"; done'
    subprocess.run(commands, shell=True, cwd=dataset_copy, check=True)
    assert hash_files(dataset_copy) == hash_files(dataset)


def test_sha256sum_checks_every_file_of_a_trial(dataset):
    command = ["sha256sum", "--check", "--strict", "train/2/trial/SHA256SUMS"]
    output = subprocess.run(command, cwd=dataset, check=True, capture_output=True, text=True).stdout
    checked_paths = {line.removesuffix(": OK") for line in output.splitlines()}
    assert checked_paths == set(hash_files(dataset, "train/2/**/*")) - {"train/2/trial/SHA256SUMS"}


def test_index_gives_byte_range_of_each_trial(dataset):
    rows = list(csv.DictReader((dataset / "index.csv").read_text().splitlines()))
    assert [row["path"] for row in rows] == ["test/1/trial", "train/2/trial", "train/3/trial"]
    for row in rows:
        content = (dataset / row["shard"]).read_bytes()[int(row["offset"]) :][: int(row["bytes"])]
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
            digests = {member.name: hashlib.sha256(tar.extractfile(member).read()).hexdigest() for member in tar}
        assert digests == hash_files(dataset, f"{row['path']}/**/*")


def test_shards_do_not_depend_on_times_or_modes(dataset, dataset_copy):
    shutil.rmtree(dataset_copy / "data")
    for path in dataset_copy.glob("*/*/trial/**/*.png"):
        os.utime(path, (1, 1))
        path.chmod(0o600)
    mvkubric.pack(dataset_copy)
    assert hash_files(dataset_copy, "data/*") == hash_files(dataset, "data/*")


@pytest.mark.needs_generate_extra
def test_keep_is_remembered_and_new_scenes_rewrite_no_shard(recipe, dataset, dataset_copy):
    modification_times = {path: path.stat().st_mtime_ns for path in dataset_copy.glob("data/*")}
    mvkubric.pack(dataset_copy, keep="shards")
    run_generate(recipe, dataset_copy, "--scenes", "test=1,train=2-4")
    assert not list(dataset_copy.glob("*/*/trial"))
    assert len(list_shard_names(dataset_copy)) == 3
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}

    assert not mvkubric.generate(recipe, dataset_copy, scenes=SCENES, keep="both").made
    assert hash_files(dataset_copy) == hash_files(dataset)


@pytest.mark.needs_generate_extra
def test_copy_of_shards_without_state_stays_packed(recipe, dataset, tmp_path):
    ignore = shutil.ignore_patterns(".mvkubric", "train", "test")
    root = shutil.copytree(dataset, tmp_path / "copy", ignore=ignore)
    expected = hash_files(root, "**/*")
    mvkubric.generate(recipe, root, scenes=SCENES)
    assert hash_files(root, "**/*") == expected


@pytest.mark.parametrize("pattern", ["train-*.tar", "train-*"])
def test_shard_that_is_moved_away_stays_in_index_and_checksums(dataset_copy, tmp_path, pattern):
    mvkubric.pack(dataset_copy, keep="shards")
    expected = hash_files(dataset_copy, "**/*")
    moved_paths = [path.rename(tmp_path / path.name) for path in (dataset_copy / "data").glob(pattern)]
    mvkubric.pack(dataset_copy)
    for path in moved_paths:
        path.rename(dataset_copy / "data" / path.name)
    assert hash_files(dataset_copy, "**/*") == expected
    assert not mvkubric.verify(dataset_copy).faults


def test_interrupted_pack_resumes_with_same_shard_size(dataset_copy, tmp_path):
    shutil.rmtree(dataset_copy / "data")
    frame = dataset_copy / "train/2/trial/img/view_1/img000002.png"
    moved_frame = frame.rename(tmp_path / frame.name)
    with pytest.raises(mvkubric.MvkubricError, match=r"img000002\.png is missing"):
        mvkubric.pack(dataset_copy, shard_size="100kB")
    assert list_shard_names(dataset_copy) == ["test-000001-000001.tar"]
    moved_frame.rename(frame)
    mvkubric.pack(dataset_copy)
    assert list_shard_names(dataset_copy)[1:] == ["train-000002-000002.tar", "train-000003-000003.tar"]
    assert len((dataset_copy / "SHA256SUMS").read_text().splitlines()) == 3


def test_trials_stay_when_their_shard_is_damaged(dataset, dataset_copy):
    shard = next(dataset_copy.glob("data/test-*.tar"))
    with shard.open("r+b") as file:
        file.seek(2000)
        file.write(b"damage")
    with pytest.raises(mvkubric.MvkubricError, match=f"{shard.name} does not match"):
        mvkubric.pack(dataset_copy, keep="shards")
    assert hash_files(dataset_copy) == hash_files(dataset)


def test_changed_frame_is_neither_removed_nor_packed(dataset_copy):
    frames = sorted(dataset_copy.glob("test/1/trial/img/view_0/*"))
    shutil.copyfile(frames[1], frames[0])
    expected = hash_files(dataset_copy)
    assert "img000000.png differs from its copy" in get_cli_error("pack", dataset_copy, "--keep", "shards")
    shutil.rmtree(dataset_copy / "data")
    assert "img000000.png does not match its checksum" in get_cli_error("pack", dataset_copy, "--keep", "shards")
    assert hash_files(dataset_copy) == expected


@pytest.mark.needs_generate_extra
def test_job_array_generates_same_dataset_as_ray(recipe, dataset, tmp_path):
    mvkubric.generate(recipe, tmp_path, scenes=SCENES, prepare_only=True)
    assert list(map(str, mvkubric.work(tmp_path, part="0/2"))) == ["test/1", "train/3"]
    with pytest.raises(mvkubric.MvkubricError, match="Missing: train=2"):
        mvkubric.pack(tmp_path)
    with pytest.raises(mvkubric.MvkubricError, match="not prepared for train/9"):
        mvkubric.work(tmp_path, scenes="train=9")
    mvkubric.work(tmp_path, scenes="train=2-3")
    mvkubric.pack(tmp_path)
    assert hash_files(tmp_path, "**/*") == hash_files(dataset, "**/*")


@pytest.mark.needs_generate_extra
def test_emptied_directory_inherits_no_shard_of_the_deleted_dataset(recipe, dataset_copy):
    subprocess.run("rm -r ./*", shell=True, cwd=dataset_copy, check=True)
    mvkubric.generate(recipe, dataset_copy, scenes="train=2", overrides={"seed": 9}, prepare_only=True)
    mvkubric.work(dataset_copy)
    mvkubric.pack(dataset_copy)
    assert list_shard_names(dataset_copy) == ["train-000002-000002.tar"]
    rows = csv.DictReader((dataset_copy / "index.csv").read_text().splitlines())
    assert [row["path"] for row in rows] == ["train/2/trial"]


def test_id_in_a_moved_shard_cannot_enter_another_split(recipe, dataset_copy, tmp_path):
    mvkubric.pack(dataset_copy, keep="shards")
    for path in dataset_copy.glob("data/test-*"):
        path.rename(tmp_path / path.name)
    assert "already in test" in get_cli_error("generate", recipe, "--out", dataset_copy, "--scenes", "train=1-3")
