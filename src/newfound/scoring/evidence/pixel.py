from newfound.scoring.evidence.distance import Distance


class Pixel(Distance):
    reads = "spectrum"
    per_patch = False
