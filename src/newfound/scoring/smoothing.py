"""The third stage: the score is averaged within objects, so that each is flagged whole."""

from pydantic import BaseModel
from torch import Tensor

from newfound.core.scene import Scene


class Smoothing(BaseModel, extra="forbid"):
    rounds: int
    voting: int  # rounds in which neighbours vote on the class
    diffusion: dict[str, float]  # how values flow between neighbours, as the kind of scene understands it

    def __call__(self, scene: Scene, fused: Tensor) -> Tensor:
        return scene.pool(fused, self.rounds, self.diffusion) if self.rounds else fused

    def vote(self, scene: Scene, logits: Tensor) -> Tensor:
        """Probabilities are averaged. Were the logits, one very sure element would outvote all that are round it."""
        return (
            scene.pool(logits.softmax(1), self.voting, self.diffusion).clamp_min(1e-6).log() if self.voting else logits
        )
