"""One phase of training on Lightning: seeded, checkpointed, and resumed where it stopped."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import safetensors.torch
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch import Tensor

from newfound.core.compute import has_bfloat16, in_threads
from newfound.core.console import progress, say
from newfound.core.errors import NewfoundError
from newfound.core.files import atomic
from newfound.core.scene import Scene
from newfound.core.settings import Training
from newfound.model.network import Network
from newfound.training.launch import is_alone, is_started_by_slurm
from newfound.training.optimisers import optimiser, scheduler

CHECKPOINT_INTERVAL = timedelta(seconds=20)
_DETECTOR = "network.detector."


@dataclass
class Phase:
    title: str
    steps: int
    learning_rate: float
    training: Training
    batch: Callable[[np.random.Generator], Scene]
    loss: Callable[[Scene], Tensor]
    trained: list[torch.nn.Module]  # the rest of the network stays as it is
    seed: int


def run_phase(network: Network, phase: Phase, device: torch.device, stem: Path) -> float:
    """Train, or load the weights that an earlier run left at `stem`. Returns the seconds that this spared."""
    done, checkpoint = Path(f"{stem}.safetensors"), Path(f"{stem}.ckpt")
    trained = torch.nn.ModuleList(phase.trained)
    if done.exists():
        trained.load_state_dict(safetensors.torch.load_file(done))
        with safetensors.safe_open(done, "pt") as stored:
            return float(stored.metadata()["seconds"])
    start = time.monotonic()
    if checkpoint.exists():
        say(f"{phase.title}: resuming from its last checkpoint.")
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    training = phase.training
    several = not is_alone(training)
    plugins: list[Any] = [_AtomicCheckpoints()]
    if not several or not (is_started_by_slurm(training) or TorchElasticEnvironment.detect()):
        plugins.append(LightningEnvironment())  # or Lightning would take a Slurm job's other tasks for our peers
    with warnings.catch_warnings(), progress(phase.title, phase.steps) as advance:
        warnings.filterwarnings("ignore", module="lightning")
        saver = ModelCheckpoint(
            stem.parent, stem.name, train_time_interval=CHECKPOINT_INTERVAL, enable_version_counter=False
        )
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.index is not None and not several else training.devices,
            num_nodes=training.nodes,
            strategy="ddp_find_unused_parameters_true" if several else "auto",
            precision="bf16-mixed" if has_bfloat16(device) else "32-true",
            max_steps=phase.steps,
            callbacks=[saver],
            plugins=plugins,
            default_root_dir=stem,  # under Slurm, Lightning resumes any checkpoint that it finds there
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        module = _Module(network, phase, advance)
        with suppress(SystemExit):  # on Ctrl-C or SIGTERM Lightning exits, for the latter with status 0
            trainer.fit(module, ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True)
    if trainer.global_step < phase.steps:
        raise KeyboardInterrupt
    network.cpu().eval()
    if not all(weight.isfinite().all() for weight in network.parameters()):
        checkpoint.unlink(missing_ok=True)
        raise NewfoundError("training diverged; set a lower training.learning_rate in a --config file")
    if trainer.is_global_zero:
        with atomic(done) as partial:
            weights = {name: value.contiguous() for name, value in trained.state_dict().items()}
            partial.write_bytes(safetensors.torch.save(weights, {"seconds": str(time.monotonic() - start)}))
        checkpoint.unlink(missing_ok=True)
    return 0.0


class _AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as partial, partial.open("wb") as stream:
            torch.save(checkpoint, stream)


class _Module(lightning.LightningModule):
    def __init__(self, network: Network, phase: Phase, advance: Callable[[float], None]) -> None:
        super().__init__()
        self.network, self.phase, self.advance = network, phase, advance
        network.eval().requires_grad_(False)
        for module in phase.trained:
            module.requires_grad_().train()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Every detector shares the closed-set phase, so the run that began it may have had another."""
        if self.network.detector not in self.phase.trained:
            shared = {name: v for name, v in checkpoint["state_dict"].items() if not name.startswith(_DETECTOR)}
            checkpoint["state_dict"] = shared | self.network.detector.state_dict(prefix=_DETECTOR)

    def train_dataloader(self) -> Iterator[Scene]:
        """A batch depends only on the seed, the step and the process, so a resumed run sees the same ones."""

        def batch(step: int) -> Scene:
            return self.phase.batch(np.random.default_rng([self.phase.seed, step, self.global_rank]))

        self.advance(self.global_step)
        steps = range(self.global_step, self.phase.steps)
        yield from map(batch, steps) if self.device.type == "cpu" else in_threads(batch, steps)

    def transfer_batch_to_device(self, batch: Scene, device: torch.device, dataloader_idx: int) -> Scene:
        return batch.to(device)

    def training_step(self, batch: Scene) -> Tensor:
        torch.manual_seed(self.phase.seed * 1_000_003 + self.global_step)
        self.advance(1)
        return self.phase.loss(batch)

    def configure_optimizers(self) -> Any:
        own = optimiser(self.network, self.phase.training, self.phase.learning_rate)
        return [own], [
            {"scheduler": scheduler(own, self.phase.training.schedule, self.phase.steps), "interval": "step"}
        ]
