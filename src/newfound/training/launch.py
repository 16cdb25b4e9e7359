"""Who started this process, and whether it is the one that writes. Only training on several devices has ranks."""

import os

from newfound.core.settings import Training


def is_alone(training: Training) -> bool:
    return training.devices * training.nodes == 1


def is_started_by_slurm(training: Training) -> bool:
    """A Slurm job of one task, or of unrelated tasks, has started no peers for this process."""
    return training.nodes > 1 or os.environ.get("SLURM_NTASKS") == str(training.devices)


def is_main_process(training: Training) -> bool:
    """False in the further processes of a run on several devices."""
    ranks = ("RANK", "LOCAL_RANK", "NODE_RANK", *["SLURM_PROCID"] * is_started_by_slurm(training))
    return is_alone(training) or all(os.environ.get(name, "0") == "0" for name in ranks)
