"""Resuming an export, and keeping it apart from a user's files and from other sources."""

import shutil
import subprocess
import tarfile

import numpy as np
import pytest
import yaml
from PIL import Image

import mvkubric
from support.cli import get_cli_error
from support.files import hash_files

FORMATS = ["mvtracker", "vlbm", "flock4d", "wai", "cotracker3", "tapvid3d"]
# The last sequence of train/2.
SEQUENCE_PATHS = {
    "mvtracker": "kubric-multiview/train/2",
    "vlbm": "train/000002_view1",
    "wai": "mvkubric/train_000002_view1.shard-00000.tar",
    "tapvid3d": "train/000002_view1.npz",
}
WAI_TRAIN_LIST = "dataset_metadata/train/mvkubric_scene_list_train.npy"


@pytest.fixture
def source(format1):
    """test/1 and train/2, with two cameras."""
    return format1 / "dataset"


@pytest.fixture
def export(tmp_path):
    return tmp_path / "export, é"


@pytest.fixture
def format1_export(format1):
    """View 0 of train/2 of `source`, exported as tapvid3d by release 0.2.0."""
    record_path = format1 / "export/.mvkubric/export.yaml"
    record = yaml.safe_load(record_path.read_text())
    record["source"] = str((format1 / "dataset").resolve())
    record_path.write_text(yaml.safe_dump(record))
    return format1 / "export"


def hash_export(export):
    return hash_files(export, "**/*")


def write_user_files(export, names):
    for name in names:
        (export / name).parent.mkdir(parents=True, exist_ok=True)
        (export / name).write_text(f"my {name}")


def assert_user_files_unchanged(export, names):
    for name in names:
        assert (export / name).read_text() == f"my {name}"


def remove_ownership_records(export):
    """Leave the state directory as release 0.2.0 wrote it."""
    for path in (export / ".mvkubric").iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != "export.yaml":
            path.unlink()


def replace_trial(source, scene, replacement_scene):
    shutil.rmtree(source / scene)
    shutil.copytree(source / replacement_scene, source / scene)


@pytest.mark.parametrize("format_name", ["vlbm", "wai"])
def test_resumed_export_equals_single_run(dataset, tmp_path, format_name):
    mvkubric.export(dataset, tmp_path / "single", format=format_name)
    mvkubric.export(dataset, tmp_path / "resumed", format=format_name, scenes="train=2", cameras="1")

    result = mvkubric.export(dataset, tmp_path / "resumed", format=format_name)

    assert result.sequences == 6
    assert result.written == 5
    assert hash_export(tmp_path / "resumed") == hash_export(tmp_path / "single")
    error = get_cli_error("export", dataset, "--format", "flock4d", "--out", tmp_path / "resumed")
    assert "neither empty nor this same" in error


def test_removed_sequence_is_written_again(source, export):
    mvkubric.export(source, export, format="vlbm")
    expected = hash_export(export)
    shutil.rmtree(export / SEQUENCE_PATHS["vlbm"])

    assert mvkubric.export(source, export, format="vlbm").written == 1
    assert hash_export(export) == expected


def test_format1_export_is_resumed(source, format1_export):
    existing_content = (format1_export / "train/000002_view0.npz").read_bytes()

    result = mvkubric.export(source, format1_export, format="tapvid3d")

    assert result.sequences == 4
    assert result.written == 3
    assert (format1_export / "train/000002_view0.npz").read_bytes() == existing_content
    assert not list(format1_export.glob("mvkubric-*"))


def test_format1_export_refuses_replaced_trial(source, format1_export):
    replace_trial(source, "train/2", "test/1")
    expected = hash_export(format1_export)

    with pytest.raises(mvkubric.MvkubricError, match="another source"):
        mvkubric.export(source, format1_export, format="tapvid3d", scenes="test")

    assert hash_export(format1_export) == expected


@pytest.mark.parametrize("format_name", FORMATS)
def test_export_without_records_is_resumed(source, export, tmp_path, format_name):
    shutil.copytree(source / "train/2", source / "train/3")
    mvkubric.export(source, tmp_path / "single", format=format_name)
    mvkubric.export(source, export, format=format_name, scenes="test=1,train=2")
    remove_ownership_records(export)

    mvkubric.export(source, export, format=format_name, scenes="train=3")

    assert hash_export(export) == hash_export(tmp_path / "single")


@pytest.mark.parametrize("scenes", [None, "test"])
def test_replaced_source_without_recipe_is_refused(source, export, scenes):
    (source / "dataset.yaml").unlink()
    mvkubric.export(source, export, format="tapvid3d", scenes="train", cameras="0")
    expected = hash_export(export)
    replace_trial(source, "train/2", "test/1")

    with pytest.raises(mvkubric.MvkubricError, match="another source"):
        mvkubric.export(source, export, format="tapvid3d", scenes=scenes)

    assert hash_export(export) == expected


def test_source_from_another_recipe_is_refused(source, format1, export):
    mvkubric.export(source, export, format="tapvid3d", scenes="train")
    expected = hash_export(export)
    shutil.rmtree(source)
    (format1 / "builtin_dataset").rename(source)

    with pytest.raises(mvkubric.MvkubricError, match="neither empty nor this same"):
        mvkubric.export(source, export, format="tapvid3d")

    assert hash_export(export) == expected


def test_edited_readme_and_license_are_kept(source, export):
    mvkubric.export(source, export, format="tapvid3d", scenes="train")
    write_user_files(export, ["README.md", "LICENSE"])

    mvkubric.export(source, export, format="tapvid3d")

    assert_user_files_unchanged(export, ["README.md", "LICENSE"])


@pytest.mark.parametrize("format_name", SEQUENCE_PATHS)
@pytest.mark.parametrize("is_directory", [False, True])
@pytest.mark.parametrize("was_exported", [False, True])
def test_user_file_at_sequence_path_is_refused(source, export, format_name, is_directory, was_exported):
    mvkubric.export(source, export, format=format_name, scenes=None if was_exported else "test")
    path = SEQUENCE_PATHS[format_name]
    if was_exported:
        (export / path).rename(export / "moved")
    write_user_files(export, [f"{path}/notes.txt" if is_directory else path])
    expected = hash_export(export)

    with pytest.raises(mvkubric.MvkubricError, match=f"{path} is not what this export writes"):
        mvkubric.export(source, export, format=format_name)

    assert hash_export(export) == expected


def test_vlbm_archives_ignore_user_files(source, export, tmp_path):
    mvkubric.export(source, tmp_path / "single", format="vlbm")
    mvkubric.export(source, export, format="vlbm", cameras="0")
    user_files = [
        "train/000002_view0/notes.txt",
        "train/000002_view0/rgbs/rgb_00099.jpg",
        "train/2024-results/table.csv",
        "archives/train-my-own-split.tar.gz",
        "archives/train-000007_view0-000009_view0-3.tar.gz",
        "archives/.backup-2024-05.gz",
        "archives/test-000001_view0-000001_view0-1.tar.gz",  # Replaces one of ours that the next run supersedes.
    ]
    write_user_files(export, user_files)

    mvkubric.export(source, export, format="vlbm")

    assert_user_files_unchanged(export, user_files)
    own_files = {name: digest for name, digest in hash_export(export).items() if name not in user_files}
    assert own_files == hash_export(tmp_path / "single")


def test_vlbm_archive_refuses_edited_file(source, export):
    mvkubric.export(source, export, format="vlbm", scenes="train", cameras="0")
    path = export / "train/000002_view0/trajs_3d.npy"
    np.save(path, np.load(path) * 2)

    with pytest.raises(mvkubric.MvkubricError, match=r"trajs_3d\.npy is not what this export writes"):
        mvkubric.export(source, export, format="vlbm", scenes="train")


def test_vlbm_archive_of_removed_sequences_is_kept(source, export):
    mvkubric.export(source, export, format="vlbm", scenes="train")
    (archive_path,) = (export / "archives").iterdir()
    shutil.rmtree(export / "train")

    mvkubric.export(source, export, format="vlbm", scenes="test")

    with tarfile.open(archive_path) as archive:
        assert "000002_view1/trajs_3d.npy" in archive.getnames()


def test_wai_lists_and_checksums_ignore_user_files(source, export):
    mvkubric.export(source, export, format="wai", cameras="0")
    user_files = ["mvkubric/train_mine.shard-00000.tar", "SHA256SUMS"]
    write_user_files(export, user_files)

    mvkubric.export(source, export, format="wai")

    assert_user_files_unchanged(export, user_files)
    assert np.load(export / WAI_TRAIN_LIST).tolist() == ["train_000002_view0", "train_000002_view1"]
    subprocess.run(["sha256sum", "--quiet", "-c", "mvkubric-SHA256SUMS"], cwd=export, check=True)
    assert "train_mine" not in (export / "mvkubric-SHA256SUMS").read_text()


def test_edited_wai_scene_list_is_kept(source, export):
    mvkubric.export(source, export, format="wai")
    np.save(export / WAI_TRAIN_LIST, ["train_000002_view1"])

    with pytest.raises(mvkubric.MvkubricError, match=r"scene_list_train\.npy .*has been edited"):
        mvkubric.export(source, export, format="wai")

    assert np.load(export / WAI_TRAIN_LIST).tolist() == ["train_000002_view1"]


@pytest.mark.parametrize("name", ["img/view_1/img000002.png", "surface_points.npz", "pose3d.npz"])
def test_file_that_fails_its_checksum_is_not_exported(dataset_copy, export, name):
    path = dataset_copy / "train/2/trial" / name
    original_content = path.read_bytes()
    if path.suffix == ".png":
        Image.new("RGBA", Image.open(path).size, "black").save(path)
    else:
        np.savez(path, **{key: np.flip(array) for key, array in np.load(path).items()})

    with pytest.raises(mvkubric.MvkubricError, match=f"{name} does not match its checksum"):
        mvkubric.export(dataset_copy, export, format="tapvid3d", scenes="train=2")

    assert not (export / SEQUENCE_PATHS["tapvid3d"]).exists()
    path.write_bytes(original_content)
    assert mvkubric.export(dataset_copy, export, format="tapvid3d", scenes="train=2").sequences == 2
