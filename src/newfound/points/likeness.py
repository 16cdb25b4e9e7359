"""Whether a cloud's lengths are in the unit that it is read in.

Neither sign is enough alone. Real things may be taller than any in training, and a model finds many a real scene
more ordinary once it is shrunk. Together they tell: too tall as it is read, and ordinary once it is taken for feet.
"""

import numpy as np

from newfound.core.command import warn
from newfound.core.errors import NewfoundError
from newfound.core.georeference import FOOT, HOW_TO_GIVE
from newfound.core.kind import Probe
from newfound.core.source import Source
from newfound.points.formats.base import Cloud, channel_fields
from newfound.points.relief import FEWEST_POINTS, SAMPLED_POINTS, measure_relief
from newfound.points.spec import PointSpec

_PROBED_POINTS = 60_000
# For a model that does not say how tall things are: one before format 3, or one that knows only flat ground.
_TALLEST_VOXELS, _FLAT_VOXELS = 50, 5  # 25 m and 2.5 m in aerial lidar
# Measured on French and Dutch tiles. In metres, none was taller than the training data's tallest. In feet, they
# were 1.2 to 3 times as tall, and 1.2 to 15 times as strange to the model.
_TALLER, _FAR_TALLER = 1.15, 1.5
_STRANGE = 0.2  # the strangeness under which nothing is amiss
_BETTER, _FAR_BETTER = 0.85, 0.6  # the strangeness in feet, against that in metres
_SPARSER = 5  # feet that are read as metres make a cloud 11 times as sparse


def check_units(cloud: Cloud, spec: PointSpec, probe: Probe) -> None:
    place = cloud.georeference
    if place.is_vouched_for or cloud.count < FEWEST_POINTS or not np.isclose(place.metres[2], 1):
        return
    chunk = next(cloud.chunks(SAMPLED_POINTS))
    xyz = chunk.xyz() * np.array(place.metres)[:, None]
    (usable,) = np.nonzero(np.isfinite(xyz).all(axis=0) & ~chunk.withheld())
    if len(usable) < FEWEST_POINTS:
        return
    as_read = measure_relief(xyz[:, usable], spec.voxel)
    all_in_feet = place.crs is None and as_read.density < spec.density / _SPARSER
    to_metres = np.array([FOOT if all_in_feet else 1] * 2 + [FOOT])
    tall = measure_relief(xyz[:, usable] * FOOT, spec.voxel).tall / FOOT if all_in_feet else as_read.tall
    tallest = spec.tallest or 0
    if tallest < _FLAT_VOXELS * spec.voxel:
        tallest = _TALLEST_VOXELS * spec.voxel
    if tall <= _TALLER * tallest:
        return

    distances = np.abs(xyz[:2, usable] - np.median(xyz[:2, usable], axis=1, keepdims=True)).max(axis=0)
    patch = usable[np.argsort(distances)[:_PROBED_POINTS]]
    channels = {
        field: chunk[field][patch] for name in filter(cloud.has, spec.channels) for field in channel_fields(name)
    }
    strange, converted = (
        probe(Source(cloud.name, arrays={"xyz": xyz[:, patch].T * scale, **channels})) for scale in (1, to_metres)
    )
    if strange < _STRANGE or converted > _BETTER * strange:
        return
    what, option = ("coordinates", "feet") if all_in_feet else ("heights", "+feet")
    text = (
        f"{cloud.name}: its {what} may be in feet: things stand {tall:.0f} m tall against {tallest:.0f} m in training, "
        f"and the model finds a sample more ordinary in feet; give `{option}` {HOW_TO_GIVE}, "
        "or `+metres` if they are metres"
    )
    if converted <= _FAR_BETTER * strange and tall > _FAR_TALLER * tallest:
        raise NewfoundError(text)
    warn(text)
