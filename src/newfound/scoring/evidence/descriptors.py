"""Distance in geometry, or in colour and texture with their surroundings. No label has shaped these."""

from newfound.scoring.evidence.distance import Distance


class Descriptors(Distance):
    reads = "descriptors"
