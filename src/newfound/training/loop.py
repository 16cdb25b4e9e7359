"""One phase of training on Lightning Fabric: seeded, checkpointed, and resumed where it stopped."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.fabric.strategies import DDPStrategy
from torch import Tensor, nn

from newfound.core.compute import in_threads, mixed_precision
from newfound.core.console import progress, say
from newfound.core.errors import NewfoundError
from newfound.core.files import atomic
from newfound.core.scene import Scene
from newfound.core.settings import Training
from newfound.model.network import Network
from newfound.training.launch import is_alone, is_started_by_slurm
from newfound.training.optimisers import optimiser, scheduler

CHECKPOINT_SECONDS = 20
_SEED_STRIDE = 1_000_003  # more than any phase has steps, so that no two seeds share one


@dataclass
class Phase:
    title: str
    steps: range  # that it runs, of its schedule
    schedule_length: int
    learning_rate: float
    training: Training
    batch: Callable[[np.random.Generator], Scene]
    loss: Callable[[Scene], Tensor]
    trained: list[nn.Module]  # the rest of the network stays as it is
    seed: int


def run_phase(network: Network, phase: Phase, device: torch.device, stem: Path) -> float:
    """Train, or load the weights that an earlier run left at `stem`. Returns the seconds that this spared."""
    done, checkpoint = Path(f"{stem}.safetensors"), Path(f"{stem}.ckpt")
    trained = nn.ModuleList(phase.trained)
    if done.exists():
        trained.load_state_dict(safetensors.torch.load_file(done))
        with safetensors.safe_open(done, "pt") as stored:
            return float(stored.metadata()["seconds"])

    start, fabric = time.monotonic(), _launch(phase.training, device)
    network.eval().requires_grad_(False).to(fabric.device)
    for module in phase.trained:
        module.requires_grad_().train()
    _train(fabric, network, phase, checkpoint)
    network.cpu().eval()
    if not all(weight.isfinite().all() for weight in network.parameters()):
        checkpoint.unlink(missing_ok=True)
        raise NewfoundError("training diverged; set a lower training.learning_rate in a --config file")
    if fabric.is_global_zero:
        with atomic(done) as partial:
            weights = {name: value.contiguous() for name, value in trained.state_dict().items()}
            partial.write_bytes(safetensors.torch.save(weights, {"seconds": str(time.monotonic() - start)}))
        checkpoint.unlink(missing_ok=True)
    return 0.0


def _launch(training: Training, device: torch.device) -> Fabric:
    alone = is_alone(training)
    has_peers = not alone and (is_started_by_slurm(training) or TorchElasticEnvironment.detect())
    with warnings.catch_warnings(action="ignore"):  # of an unused GPU, or of Slurm's presence
        fabric = Fabric(
            accelerator=device.type,
            devices=[device.index] if alone and device.index is not None else training.devices,
            num_nodes=training.nodes,
            strategy="auto" if alone else DDPStrategy(find_unused_parameters=True),
            plugins=None if has_peers else LightningEnvironment(),  # or it would take Slurm's other tasks for peers
        )
        fabric.launch()
    return fabric


class _Loss(nn.Module):
    """The network as one module from a scene to its loss, which is the form that DDP can follow."""

    def __init__(self, network: Network, loss: Callable[[Scene], Tensor]) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, scene: Scene) -> Tensor:
        with mixed_precision(scene.valid.device):
            return self.loss(scene)


def _train(fabric: Fabric, network: Network, phase: Phase, checkpoint: Path) -> None:
    trained, stepper = nn.ModuleList(phase.trained), optimiser(network, phase.training, phase.learning_rate)
    schedule = scheduler(stepper, phase.training.schedule, phase.schedule_length)
    stored = torch.load(checkpoint, fabric.device, weights_only=True) if checkpoint.exists() else None
    steps = range(stored["step"] if stored else phase.steps.start, phase.steps.stop)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the optimiser has not stepped yet
        for _ in range(steps.start):
            schedule.step()
    if stored:
        say(f"{phase.title}: resuming from its last checkpoint.")
        trained.load_state_dict(stored["weights"])
        stepper.load_state_dict(stored["optimiser"])
    loss, saved = fabric.setup_module(_Loss(network, phase.loss)), time.monotonic()

    def batch(step: int) -> Scene:
        """It depends only on the seed, the step and the process, so a resumed run sees the same ones."""
        return phase.batch(np.random.default_rng([phase.seed, step, fabric.global_rank]))

    batches = map(batch, steps) if fabric.device.type == "cpu" else in_threads(batch, steps)
    with progress(phase.title, len(phase.steps)) as advance:
        advance(steps.start - phase.steps.start)
        for step, scene in zip(steps, batches, strict=True):
            torch.manual_seed(phase.seed * _SEED_STRIDE + step)
            stepper.zero_grad()
            fabric.backward(loss(scene.to(fabric.device)))
            stepper.step()
            schedule.step()
            advance(1)
            if fabric.is_global_zero and time.monotonic() - saved > CHECKPOINT_SECONDS:
                state = {"step": step + 1, "weights": trained.state_dict(), "optimiser": stepper.state_dict()}
                with atomic(checkpoint) as partial, partial.open("wb") as stream:
                    torch.save(state, stream)
                saved = time.monotonic()
    stepper.zero_grad()
