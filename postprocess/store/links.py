"""Directories of a dataset that are symbolic links. One may lead to another disk, or to another dataset's trials."""

from pathlib import Path

from mvkubric.common.errors import MvkubricError
from mvkubric.common.files import write_text_atomically
from mvkubric.postprocess.store.layout import SHARD_DIRECTORY, DatasetLayout, find_enclosing_dataset
from mvkubric.postprocess.store.staging import StagingArea
from mvkubric.scene_specs.splits import SPLITS

_LINK_STATE_DIRECTORY = ".mvkubric-link"


def list_linked_directories(layout: DatasetLayout) -> dict[str, Path]:
    """Return the resolved paths, by name, of the split and shard directories that lie outside the dataset's root."""
    root = layout.root.resolve()
    targets = {name: (root / name).resolve() for name in (*SPLITS, SHARD_DIRECTORY)}
    return {name: target for name, target in targets.items() if target.is_dir() and not target.is_relative_to(root)}


def get_split_staging_area(layout: DatasetLayout, split: str) -> StagingArea:
    """Return a staging area on the file system of `split`, which may not be that of the dataset's root."""
    return StagingArea(layout.root / split / _LINK_STATE_DIRECTORY / "staging")


def claim_empty_linked_directories(layout: DatasetLayout) -> None:
    """Record this dataset as the owner of each linked split that has no scenes yet, and that no dataset uses."""
    for name, target in list_linked_directories(layout).items():
        has_scenes = any(path.name.isdecimal() for path in target.iterdir())
        if name in SPLITS and not has_scenes and _find_other_owner(layout, target) is None:
            write_text_atomically(target / _LINK_STATE_DIRECTORY / "owner", str(layout.root.resolve()))


def validate_write_destination(layout: DatasetLayout, path: Path) -> None:
    """Raise `MvkubricError` if `path`, below the dataset's root, leads through a link into another dataset."""
    target = path.resolve()
    if target.is_relative_to(layout.root.resolve()):
        return
    if owner := _find_other_owner(layout, target):
        raise MvkubricError(
            f"{path} is a link into another dataset, {owner}, which this command must not change; "
            "replace the link with a copy, or run the command on that dataset"
        )


def validate_removal(layout: DatasetLayout, directory: Path) -> None:
    """Raise `MvkubricError` unless the files in `directory` are this dataset's, and not only linked into it."""
    root = layout.root.resolve()
    target = directory.resolve()
    if not target.is_relative_to(root) and _read_owner(target) != root:
        raise MvkubricError(
            f"{directory} is a link to {target}, whose files may belong to another dataset, so keep=shards does not "
            "remove them; use --keep both, and remove the link or the files yourself"
        )


def _read_owner(target: Path) -> Path | None:
    for directory in (target, *target.parents):
        owner_file = directory / _LINK_STATE_DIRECTORY / "owner"
        if owner_file.is_file():
            return Path(owner_file.read_text("utf-8"))
    return None


def _find_other_owner(layout: DatasetLayout, target: Path) -> Path | None:
    owner = _read_owner(target)
    if owner == layout.root.resolve():
        return None
    # A recorded owner that has since been moved or deleted no longer uses the directory.
    if owner and any(map(target.is_relative_to, list_linked_directories(DatasetLayout(owner)).values())):
        return owner
    return find_enclosing_dataset(target)
