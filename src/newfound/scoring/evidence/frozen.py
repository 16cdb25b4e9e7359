"""Distance in a pretrained encoder's early features, which keep what the known classes do not need."""

from newfound.scoring.evidence.distance import Distance


class FrozenFeatures(Distance):
    reads = "frozen"
