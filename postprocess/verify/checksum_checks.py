"""Checks a trial's `SHA256SUMS`. `VerifyingTrial` compares each file with it on reading."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from mvkubric.postprocess.format.checksums import parse_checksums
from mvkubric.postprocess.format.file_list import CHECKSUM_FILE, METADATA_FILE
from mvkubric.postprocess.verify.faults import WHOLE_TRIAL, FaultLog
from mvkubric.postprocess.verify.verifying_trial import VerifyingTrial
from mvkubric.scene_specs.splits import SPLITS

_ENTRY_PATH = re.compile(rf"((?:{'|'.join(SPLITS)})/\d+)/trial/(.+)")


def load_checksums(trial: VerifyingTrial, log: FaultLog) -> None:
    """Fill `trial.expected_digests` from the trial's `SHA256SUMS`, unless that was written for another scene."""
    if not trial.files.has_file(CHECKSUM_FILE):
        return
    digests_by_scene = defaultdict[str, dict[str, str]](dict)
    for path, digest in parse_checksums(trial.read_content(CHECKSUM_FILE)).items():
        match = _ENTRY_PATH.fullmatch(path)
        if match:
            scene, name = match.groups()
            digests_by_scene[scene][name] = digest
    if not digests_by_scene:  # It is empty, or it is a user's file in a trial of format 1.
        return
    # By majority, because damage can change the id in one line.
    entry_counts = Counter({scene: len(digests) for scene, digests in digests_by_scene.items()})
    [(scene, _)] = entry_counts.most_common(1)
    digests = digests_by_scene[scene]
    if scene == str(trial.key):
        trial.expected_digests.update(digests)
    elif trial.files.has_file(METADATA_FILE) and digests.get(METADATA_FILE) == trial.get_digest(METADATA_FILE):
        log.add_fault(WHOLE_TRIAL, f"was written as {scene}, according to its {CHECKSUM_FILE}")
    else:
        log.add_fault(CHECKSUM_FILE, f"lists the files of {scene}, not of {trial.key}")


def check_listed_files(trial: VerifyingTrial, log: FaultLog) -> None:
    """Compare every file in `SHA256SUMS` with its checksum. This needs no valid `metadata.yaml`."""
    present_names = trial.files.list_names()
    for name in trial.expected_digests:
        if name in present_names:
            with log.capture_errors():
                trial.validate_checksum(name)
        else:
            log.add_fault(name, "is missing")


def check_checksum_file(trial: VerifyingTrial, names: Iterable[str], log: FaultLog) -> None:
    """Check that `SHA256SUMS` has a correct entry for each of `names`. Call it after those files have been read."""
    unlisted_names = [name for name in names if name != CHECKSUM_FILE and name not in trial.expected_digests]
    if not trial.files.has_file(CHECKSUM_FILE):
        log.add_fault(CHECKSUM_FILE, "is missing")
    elif unlisted_names:
        log.add_fault(
            CHECKSUM_FILE, f"is damaged: it lacks {len(unlisted_names)} of its entries, such as {unlisted_names[0]}"
        )
    elif trial.damaged_entries:
        log.add_fault(CHECKSUM_FILE, f"is damaged: the entry for {trial.damaged_entries[0]} has wrong digits")
