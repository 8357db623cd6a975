"""The quality gate.

The ground truth is converged Cycles, and the baseline is Cycles at Kubric's settings. An engine passes if its PSNR
against the ground truth is within a tolerance of the baseline's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvkubric.common.arrays import Bools, Floats

# How far each metric may be below the baseline's.
TOLERANCES_DB = {"mean": 1.0, "objects": 1.5, "frame to frame": 1.0, "worst image": 3.0}


@dataclass(frozen=True, eq=False)
class QualityScore:
    """PSNR against the ground truth, in dB.

    Attributes:
        image_psnr: (samples, 2), of each of a sample's two frames.
        object_psnr: (samples, 2), of only the pixels that show an object.
        temporal_psnr: (samples,), of the difference between the two frames.
    """

    image_psnr: Floats
    object_psnr: Floats
    temporal_psnr: Floats

    def compute_margins(self, baseline: QualityScore) -> dict[str, float]:
        """Return the dB above `baseline` of each metric in `TOLERANCES_DB`."""
        return {
            "mean": float(np.mean(self.image_psnr - baseline.image_psnr)),
            "objects": float(np.mean(self.object_psnr - baseline.object_psnr)),
            "frame to frame": float(np.mean(self.temporal_psnr - baseline.temporal_psnr)),
            "worst image": float(np.min(self.image_psnr - baseline.image_psnr)),
        }

    def passes_gate(self, baseline: QualityScore) -> bool:
        """Return whether every metric is within its tolerance of `baseline`."""
        return all(margin >= -TOLERANCES_DB[metric] for metric, margin in self.compute_margins(baseline).items())

    def format_summary(self, baseline: QualityScore) -> str:
        """Return one line with the PSNR, the margins over `baseline` and the gate's result."""
        psnr = f"{self.image_psnr.mean():.2f} dB (minimum {self.image_psnr.min():.2f})"
        margins = ", ".join(f"{metric} {margin:+.2f}" for metric, margin in self.compute_margins(baseline).items())
        result = "passes" if self.passes_gate(baseline) else "fails"
        return f"{psnr}; relative to the baseline: {margins}; {result} the gate"


def compute_psnr(errors: Floats) -> float:
    """Return the PSNR in dB of `errors`, which are in 8-bit levels and of any shape."""
    return float(10 * np.log10(255**2 / max(np.mean(errors**2), 1e-10)))


def score_images(
    images: Sequence[Floats], ground_truths: Sequence[Floats], object_masks: Sequence[Bools]
) -> QualityScore:
    """Score an engine's images. Each argument has one entry for each sample.

    Args:
        images: (2, height, width, 3), two consecutive frames in 8-bit levels.
        ground_truths: The same frames, converged.
        object_masks: (2, height, width), true where a pixel shows an object.
    """
    image_psnr = np.empty((len(images), 2))
    object_psnr = np.empty((len(images), 2))
    temporal_psnr = np.empty(len(images))
    for index, (frames, ground_truth, masks) in enumerate(zip(images, ground_truths, object_masks, strict=True)):
        errors = frames - ground_truth
        image_psnr[index] = [compute_psnr(frame_errors) for frame_errors in errors]
        object_psnr[index] = [compute_psnr(errors[frame][masks[frame]]) for frame in (0, 1)]
        temporal_psnr[index] = compute_psnr(errors[1] - errors[0])
    return QualityScore(image_psnr, object_psnr, temporal_psnr)
