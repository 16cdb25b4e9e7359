"""The third stage: the score is averaged within objects, so that each is flagged whole."""

from pydantic import BaseModel
from torch import Tensor

from newfound.core.scene import Scene


class Smoothing(BaseModel, extra="forbid"):
    rounds: int
    diffusion: dict[str, float]  # how values flow between neighbours, as the kind of scene understands it

    def __call__(self, scene: Scene, fused: Tensor) -> Tensor:
        return scene.pool(fused, self.rounds, self.diffusion) if self.rounds else fused
