from newfound.scoring.evidence.distance import Distance


class Spectrum(Distance):
    reads = "spectrum"
