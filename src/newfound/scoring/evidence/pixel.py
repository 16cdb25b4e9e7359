"""Distance in one pixel's own bands, for imagery in which a pixel tells much by itself."""

from newfound.scoring.evidence.distance import Distance


class Pixel(Distance):
    reads = "spectrum"
    per_patch = False
    per_class = 16  # a class's spectra vary in few ways, and every pixel is measured
