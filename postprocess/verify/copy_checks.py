"""Checks every copy of one trial: the loose one, and those in shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from mvkubric.postprocess.format.file_list import CHECKSUM_FILE, TRACKS_FILE, list_trial_files
from mvkubric.postprocess.store.trial_files import TrialFiles
from mvkubric.postprocess.verify.faults import WHOLE_TRIAL, Fault, FaultLog, get_trial_location
from mvkubric.postprocess.verify.provenance_checks import RecipeSettings
from mvkubric.postprocess.verify.trial_checks import check_stray_files, check_trial
from mvkubric.postprocess.verify.verifying_trial import VerifyingTrial
from mvkubric.scene_specs.splits import SceneKey


class ShardEvidence(IntEnum):
    """What the checksums of shards say about a copy, from the most trusted to the least."""

    INTACT = 0
    UNKNOWN = 1  # The copy is loose, or its shard has no checksum.
    DAMAGED = 2


@dataclass(frozen=True)
class TrialCopy:
    """The `files` of one copy of a trial, and the `evidence` about them."""

    files: TrialFiles
    evidence: ShardEvidence


@dataclass(frozen=True)
class CopyReport:
    """The result of checking one trial.

    Attributes:
        faults: Those of all its copies.
        fingerprint: The digest of its tracks, if it is valid and none of its files records its scene id.
        location: The `Fault.file` for the whole copy that has that digest.
    """

    faults: list[Fault]
    fingerprint: str | None = None
    location: str = ""


def check_copies(key: SceneKey, copies: Sequence[TrialCopy], expected_settings: RecipeSettings | None) -> CopyReport:
    """Check the copies of the trial `key` until one is valid, and compare the rest with that one.

    Args:
        key: The trial's split and id.
        copies: Its copies, in any order.
        expected_settings: The settings in `dataset.yaml`, if they are known.
    """
    faults: list[Fault] = []
    remaining_copies = sorted(copies, key=lambda copy: copy.evidence)
    while remaining_copies:
        reference_copy = remaining_copies.pop(0)
        reference = VerifyingTrial(key, reference_copy.files, records_all_digests=bool(remaining_copies))
        log = check_trial(reference, expected_settings)
        faults += log.list_faults()
        if log.has_damage():
            continue
        for copy in remaining_copies:
            is_reference_trusted = reference_copy.evidence < copy.evidence
            faults += _compare_copy(copy.files, reference, is_reference_trusted, expected_settings)
        if reference.expected_digests or reference.metadata.get_provenance("scene_id") is not None:
            return CopyReport(faults)
        return CopyReport(faults, reference.get_digest(TRACKS_FILE), get_trial_location(reference.files))
    return CopyReport(faults)


def _compare_copy(
    files: TrialFiles, reference: VerifyingTrial, is_reference_trusted: bool, expected_settings: RecipeSettings | None
) -> list[Fault]:
    """Return the faults of the copy `files`, given the valid copy `reference`.

    `is_reference_trusted` says whether the checksums of shards favour `reference` over `files`.
    """
    trial = VerifyingTrial(reference.key, files)
    names = list_trial_files(reference.metadata, reference.key.split)
    log = FaultLog(trial.key, files)
    different_names = []
    for name in names:
        with log.capture_errors():
            if trial.get_digest(name) != reference.get_digest(name):
                different_names.append(name)
    with log.capture_errors():
        check_stray_files(files, names, log)
    if not different_names:
        return log.list_faults()

    # Only now is the copy worth decoding: its own checks can tell what is wrong with it.
    own_log = check_trial(trial, expected_settings)
    if own_log.has_fault(WHOLE_TRIAL):
        return own_log.list_faults()
    if trial.expected_digests == reference.expected_digests:  # Other line endings in that file are no difference.
        different_names = [name for name in different_names if name != CHECKSUM_FILE]
    reference_log = FaultLog(reference.key, reference.files)
    is_undecided = not is_reference_trusted and not own_log.has_damage() and not log.has_damage()
    for name in different_names:
        log.add_fault(name, own_log.get_problem(name) or f"is not the same in {reference.files.path}")
        if is_undecided:
            reference_log.add_fault(name, f"is not the same in {files.path}; one of the two is damaged")
    return log.list_faults() + reference_log.list_faults()
