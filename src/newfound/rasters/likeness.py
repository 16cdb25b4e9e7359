"""Whether a raster's values are like those that a model learned from."""

import numpy as np

from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.core.georeference import HOW_TO_GIVE
from newfound.rasters.raster import Raster
from newfound.rasters.spec import DARK_PERCENTILE, RasterSpec, sample_pixels

_FAR = 2  # training ranges between a band's median and that range's middle, beyond which it is on another scale
_DIM = 20  # fractions that stay this many times under the training range are reflectances; water alone is brighter
_MARGIN, _MOST_OUTSIDE = 0.1, 0.1  # of the training range, and the share of pixels that may lie so far beyond it
_LIFTED = 0.2  # of the training range, over the darkest pixels of the brightest training image
_FEWEST_PIXELS = 100  # sampled, to tell a distribution by


def check_likeness(raster: Raster, spec: RasterSpec) -> None:
    """Refuse values on another scale, such as 16 bits for 8, and warn of those that are shifted."""
    if spec.pixel_size and raster.grid.is_placed and not raster.grid.pixel_size:
        warn(
            f"{raster.name}: has no coordinate system, so its pixels are taken to be the model's "
            f"{spec.pixel_size:.3g} m; if they are not, give it one {HOW_TO_GIVE}"
        )
    pixels = sample_pixels(raster, spec.ground_metres)[spec.used]
    if not pixels.size:
        return
    is_height = np.array(spec.used) == (spec.bands - 1 if spec.has_height else -1)
    low, high = np.array(spec.low), np.array(spec.high)
    if (wrong := _on_another_scale(pixels, low, high, is_height, raster.is_bytes)).any():
        band = int(wrong.argmax())
        cause = "give heights above the ground, not elevations" if is_height[band] else "rescale it"
        raise NewfoundError(f"{_ranges(raster, spec, pixels, band, low, high)}; {cause}, or train on imagery like it")
    if pixels.shape[1] < _FEWEST_PIXELS:
        return
    low, high = np.array(spec.usual).T if spec.usual else (low, high)
    margin = _MARGIN * (high - low)
    shifted = ((pixels < (low - margin)[:, None]) | (pixels > (high + margin)[:, None])).mean(axis=1) > _MOST_OUTSIDE
    if spec.darkest and not raster.is_bytes:  # 8-bit images are stretched to taste, so their dark end tells nothing
        lifted = np.percentile(pixels, DARK_PERCENTILE, axis=1) > spec.darkest + _LIFTED * (high - low)
        shifted |= ~is_height & lifted[~is_height].all()
    if shifted.any():
        band = int(shifted.argmax())
        cause = "another sensor, an offset such as Sentinel-2's 1000, or another order of bands"
        if is_height[band]:
            cause = f"heights in feet, which `+feet` says {HOW_TO_GIVE}"
        warn(f"{_ranges(raster, spec, pixels, band, low, high)}, so its labels are doubtful; the cause may be {cause}")


def _on_another_scale(
    pixels: np.ndarray, low: np.ndarray, high: np.ndarray, is_height: np.ndarray, is_bytes: bool
) -> np.ndarray:
    middle, top = np.percentile(pixels, (50, 100), axis=1)
    is_far = np.abs(middle - (low + high) / 2) > _FAR * (high - low)
    if is_bytes:
        is_dim = high > 4 * 255
    else:
        # A few glints or clouds may be far brighter than the rest.
        bright, has_fractions = np.percentile(pixels, 99, axis=1), (pixels % 1 != 0).any(axis=1)
        is_dim = ((top <= 1) & (high > 100)) | (has_fractions & (bright * _DIM < high))
    has_light = ~is_height & (top > 0)
    return is_far | (has_light & is_dim[has_light].all())  # one band alone, such as infrared over water, may be dark


def _ranges(raster: Raster, spec: RasterSpec, pixels: np.ndarray, band: int, low: np.ndarray, high: np.ndarray) -> str:
    return (
        f"{raster.name}: band {spec.used[band] + 1} runs from {pixels[band].min():g} to {pixels[band].max():g}, "
        f"and ran from {low[band]:.4g} to {high[band]:.4g} in training"
    )
