"""The sample counts and resolutions for each value of `render.quality`."""

from collections.abc import Mapping
from dataclasses import dataclass

from mvkubric.scene_specs.engines import Quality

MAX_SAMPLES_PER_PIXEL = 64


@dataclass(frozen=True)
class SamplingTier:
    """A sample count for the pixels that have at least a given detail.

    Attributes:
        min_detail: The threshold on `Film.estimate_detail`, in 8-bit levels.
        sample_count: Samples per pixel, a power of two.
    """

    min_detail: float
    sample_count: int


@dataclass(frozen=True)
class QualitySettings:
    """The work that one quality level spends.

    Attributes:
        sampling_tiers: In ascending order. A pixel below the first threshold has one sample.
        final_stratum_count: Rays per probe in the final gather.
        bounce_stratum_count: Rays per probe in each pass that only estimates reflected light.
        bounce_pass_count: The number of those passes.
        body_probe_spacing: The distance between probes on a body, in pixels.
        floor_probe_spacing: The distance between probes at the centre of the floor, in pixels.
        max_texel_size: The size up to which textures may be downsampled, in pixels.
    """

    sampling_tiers: tuple[SamplingTier, ...]
    final_stratum_count: int
    bounce_stratum_count: int
    bounce_pass_count: int
    body_probe_spacing: float
    floor_probe_spacing: float
    max_texel_size: float

    @property
    def max_sample_count(self) -> int:
        """Samples per pixel in the highest tier."""
        return self.sampling_tiers[-1].sample_count

    @property
    def motion_blur_sample_count(self) -> int:
        """Samples per pixel where a fast body passes while the shutter is open."""
        return min(2 * self.max_sample_count, MAX_SAMPLES_PER_PIXEL)


QUALITY_SETTINGS: Mapping[Quality, QualitySettings] = {
    "draft": QualitySettings(
        sampling_tiers=(SamplingTier(6, 4), SamplingTier(24, 8)),
        final_stratum_count=128,
        bounce_stratum_count=8,
        bounce_pass_count=2,
        body_probe_spacing=5,
        floor_probe_spacing=8,
        max_texel_size=0.5,
    ),
    "standard": QualitySettings(
        sampling_tiers=(SamplingTier(2, 4), SamplingTier(6, 8), SamplingTier(16, 16)),
        final_stratum_count=256,
        bounce_stratum_count=16,
        bounce_pass_count=4,
        body_probe_spacing=2.7,
        floor_probe_spacing=3.3,
        max_texel_size=0.25,
    ),
    "reference": QualitySettings(
        sampling_tiers=(SamplingTier(0, 64),),
        final_stratum_count=1024,
        bounce_stratum_count=64,
        bounce_pass_count=3,
        body_probe_spacing=1.5,
        floor_probe_spacing=2,
        max_texel_size=0.1,
    ),
}
