"""Distance in the colour, edges and contrast of one patch by itself, which its surroundings cannot dilute."""

from newfound.scoring.evidence.distance import Distance


class Details(Distance):
    reads = "details"
