"""Distance in the frozen features averaged round a patch. It finds a pattern whose parts are each familiar."""

from newfound.scoring.evidence.distance import Distance


class Surroundings(Distance):
    reads = "surroundings"
