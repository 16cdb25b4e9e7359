"""The third stage: the score is averaged within objects, so that each is flagged whole."""

from pydantic import BaseModel
from torch import Tensor

from newfound.core.losses import log_softmax
from newfound.core.scene import Scene


class Smoothing(BaseModel, extra="forbid"):
    rounds: int
    voting: int  # rounds in which neighbours vote on the class
    own_say: float  # the weight of an element's own logits beside that vote
    diffusion: dict[str, float]  # how values flow between neighbours, as the kind of scene understands it

    def __call__(self, scene: Scene, fused: Tensor) -> Tensor:
        return scene.pool(fused, self.rounds, self.diffusion) if self.rounds else fused

    def vote(self, scene: Scene, logits: Tensor) -> Tensor:
        """Probabilities are averaged. Were the logits, one very sure element would outvote all that are round it."""
        if not self.voting:
            return logits
        logs = log_softmax(logits)
        votes = scene.pool(logs.exp().T, self.voting, self.diffusion).T
        return votes.clamp_min(1e-6).log().add(logs, alpha=self.own_say).T.contiguous()
