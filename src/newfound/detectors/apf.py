"""An APF-style detector (after Li and Dong, 2023, whose losses and weights are not public).

Each class has a learned prototype, and logits are minus the squared distances to them. A small GAN makes
stand-in unknown features, which the prototypes are pushed to be undecided about and away from. The score is
the squared distance to the nearest prototype.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import softplus

from newfound.core.backbone import Backbone, Output
from newfound.core.scene import Scene
from newfound.detectors.base import Detector, Tuning
from newfound.detectors.dmlnet import prototype_loss, squared_distances

_NOISE, _WIDTH, _FAKES = 16, 16, 1024


class Apf(Detector):
    class Options(Tuning):
        pull: NonNegativeFloat = 0.1
        adversarial: NonNegativeFloat = 0.1

    tuning_share = 0.2

    def __init__(self, backbone: Backbone, options: Tuning) -> None:
        super().__init__(backbone, options)
        self.embed = nn.Linear(backbone.classifier.in_features, _WIDTH)
        self.prototypes = nn.Parameter(torch.randn(self.classes, _WIDTH) / 2)
        self.generator = nn.Sequential(nn.Linear(_NOISE, 64), nn.ReLU(), nn.Linear(64, _WIDTH))
        self.critic = nn.Sequential(nn.Linear(_WIDTH, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1))

    def logits(self, output: Output) -> Tensor:
        return -squared_distances(self.embed(output.hidden.float()), self.prototypes)

    def loss(self, scene: Scene, output: Output) -> Tensor:
        """The critic and the generator step together, each with the other held still."""
        loss = prototype_loss(output.logits, scene.labels, self.options.pull)
        (known,) = torch.nonzero(scene.labels >= 0, as_tuple=True)
        if not len(known):
            return loss
        real = self.embed(output.hidden[known[torch.randint(len(known), (_FAKES,))]].float()).detach()
        fake = self.generator(torch.randn(_FAKES, _NOISE, device=real.device))
        still = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        critic = softplus(-self.critic(real)).mean() + softplus(self.critic(fake.detach())).mean()
        generator = softplus(-functional_call(self.critic, still, fake)).mean()
        distances = squared_distances(fake.float(), self.prototypes).float()
        undecided = -(-distances).log_softmax(1).mean()
        too_near = (1 - distances.amin(1)).relu().mean()
        return loss + self.options.adversarial * (critic + generator + undecided + too_near)

    def score(self, scene: Scene, output: Output) -> Tensor:
        return -output.logits.amax(1)
