"""Times newfound against its peers on this machine, and prints the ratios.

    python benchmarks/speed.py DATA [--only predict,memory,small,commands,detectors,papers,review]

DATA holds ign-lidarhd/ and dubai/. Models and large inputs are made once, in --work. Run it on an idle machine.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import rasterio
import torch
from inputs import make_cloud, make_raster

import newfound
from newfound.detectors import DETECTORS
from newfound.detectors.pseudo_labels import ball, detect_boundary, grow_region
from newfound.points.backbones import BACKBONES
from newfound.points.scene import PointScene
from newfound.points.spec import PointSpec
from newfound.training import sampling

# A child inherits its parent's peak memory, so the command is started by a small process of its own.
_MEASURED = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(repeats))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


class Bench:
    def __init__(self, data: Path, work: Path) -> None:
        self.work, self.out = work, work / "out"
        self.files = {"points": data / "ign-lidarhd" / "dataset.toml", "rasters": data / "dubai" / "dataset.toml"}
        self.datasets = {kind: newfound.Dataset.open(path) for kind, path in self.files.items()}
        self.models = {kind: work / f"{kind}.safetensors" for kind in self.files}
        for kind, path in self.models.items():
            if not path.exists():
                self.report(f"train, {kind}", "train", self.files[kind], "--hide", "building", "--out", path)

    def command(self, *words: object, repeats: int = 1) -> tuple[float, float]:
        """The median seconds and the peak GB of a whole command."""
        results = []
        for _ in range(repeats):
            shutil.rmtree(self.out, ignore_errors=True)
            command = [sys.executable, "-c", _MEASURED, sys.executable, "-m", "newfound", *map(str, words)]
            results.append(list(map(float, subprocess.check_output(command).split())))
        seconds, peaks = zip(*results, strict=True)
        return statistics.median(seconds), max(peaks) * (1 if sys.platform == "darwin" else 1024) / 1e9

    def report(self, title: str, *words: object, repeats: int = 1) -> None:
        row(title, "{:.2f} s, {:.2f} GB".format(*self.command(*words, repeats=repeats)))

    def predicted(self, kind: str, path: Path, repeats: int = 1) -> tuple[float, float]:
        return self.command("predict", self.models[kind], path, "--out", self.out, repeats=repeats)

    def cloud(self, millions: int, thinning: int = 1, stacking: int = 1) -> Path:
        path = self.work / f"{millions}M-{thinning}-{stacking}.laz"
        return make_cloud(self.datasets["points"], path, millions * 10**6, thinning, stacking)

    def raster(self, side: int) -> Path:
        return make_raster(self.datasets["rasters"], self.work / f"{side}.tif", side)

    def rewritten(self, path: Path) -> float:
        backend = laspy.LazBackend.LazrsParallel
        return timed(
            lambda: laspy.read(path, laz_backend=backend).write(self.work / "copy.laz", laz_backend=backend), 3
        )

    def predict(self) -> None:
        import segmentation_models_pytorch as smp

        peer, (ours, _) = self.rewritten(self.cloud(10)), self.predicted("points", self.cloud(10), 3)
        row("10 M points", f"{ours:.1f} s; laspy {peer:.2f} s; {ours / peer:.2f}× its time (target: at most 5×)")
        unet, image = smp.Unet("resnet18", encoder_weights=None, classes=5).eval(), torch.rand(1, 3, 512, 512)
        rates = []
        for layout in (torch.contiguous_format, torch.channels_last):
            unet, image = unet.to(memory_format=layout), image.contiguous(memory_format=layout)
            with torch.inference_mode():
                rates.append(512**2 / 1e6 / timed(lambda unet=unet, image=image: unet(image), 15))
        ours = 7200**2 / 1e6 / self.predicted("rasters", self.raster(7200), 3)[0]
        peers = f"U-Net {rates[0]:.2f}, or {rates[1]:.2f} with channels last"
        row("52 Mpx", f"{ours:.2f} Mpx/s; {peers}; {ours / max(rates):.2f}× the faster (target: at least 2×)")

    def memory(self) -> None:
        for kind, title, paths in (
            ("points", "5 M and 50 M points", (self.cloud(5), self.cloud(50))),
            ("rasters", "6,325² and 20,000² pixels", (self.raster(6325), self.raster(20_000))),
        ):
            (short, low), (long, high) = (self.predicted(kind, path) for path in paths)
            row(title, f"{low:.2f} and {high:.2f} GB ({high / low:.2f}×); {short:.1f} and {long:.1f} s")

    def small(self) -> None:
        self.report("--help", "--help", repeats=5)
        for kind, model in self.models.items():
            path = self.datasets[kind].split("test")[0].files[0]
            self.report(f"predict {path.name}", "predict", model, path, "--out", self.out, repeats=3)

    def arrays(self, kind: str) -> tuple[dict[str, np.ndarray], float]:
        """Some input for the NumPy API, and its millions of points or pixels."""
        if kind == "rasters":
            with rasterio.open(self.raster(7200)) as dataset:
                return {"image": dataset.read(window=((0, 1920), (0, 1920))).transpose(1, 2, 0)}, 1920**2 / 1e6
        las = laspy.read(self.cloud(2))
        return {"xyz": las.xyz} | {
            name: np.array(las[name]) for name in ("intensity", "return_number", "number_of_returns")
        }, 2

    def commands(self) -> None:
        for title, path in (("a quarter of", self.cloud(5, thinning=4)), ("8 times", self.cloud(5, stacking=8))):
            self.report(
                f"predict, 5 M points at {title} the density", "predict", self.models["points"], path, "--out", self.out
            )
        for (kind, model), large in zip(self.models.items(), (self.cloud(10), self.raster(7200)), strict=True):
            self.report(f"evaluate, {kind}", "evaluate", model, self.files[kind])
            self.report(f"discover, {kind}, test split", "discover", model, self.files[kind], "--out", self.out)
            self.report(f"discover, {large.name}", "discover", model, large, "--out", self.out)
            self.report(
                f"learn, {kind}", "learn", model, self.files[kind], "--add", "building", "--out", self.out / "m"
            )
            loaded, (arrays, millions) = newfound.load(model), self.arrays(kind)
            row(f"model.predict, {kind}", f"{millions / timed(lambda m=loaded, a=arrays: m.predict(a), 3):.2f} M/s")

    def detectors(self) -> None:
        """A rate does not depend on the weights, so each detector is trained for one step on a little data."""
        sampling._SAMPLED_BATCHES = 2
        for kind, classes in (
            ("points", {"a": 2, "b": 3, "c": 4, "d": 5}),
            ("rasters", {"a": 0, "b": 1, "c": 2, "d": 3}),
        ):
            arrays, millions = self.arrays(kind)
            scene = {
                name: values[:100_000] if kind == "points" else values[:320, :320] for name, values in arrays.items()
            }
            shape = scene["image"].shape[:2] if kind == "rasters" else 100_000
            scene["labels"] = np.random.default_rng(0).choice(list(classes.values()), shape)
            dataset = newfound.Dataset.from_arrays(classes, [scene])
            for name in (name for name in DETECTORS.entries if kind in DETECTORS[name].kinds):
                model = newfound.train(dataset, detector=name, steps=1, config={"inputs": {"voxel": 0.5}})
                seconds = timed(lambda m=model, a=arrays: m.predict(a))
                row(f"{name}, {kind}", f"{millions / seconds:.2f} M/s")

    def papers(self) -> None:
        """On one thread, for a generated room of 80,000 voxels."""
        rng, threads = np.random.default_rng(0), torch.get_num_threads()
        table = np.zeros((400_000, 8), np.float32)
        table[:, :3] = rng.random((len(table), 3)) * (150, 125, 75)
        side = rng.choice(3, len(table), p=(0.24, 0.28, 0.48))
        table[np.arange(len(table)), side] = np.array([150, 125, 75])[side] * rng.integers(0, 2, len(table))
        spec = PointSpec(voxel=0.04, tile=512, channels=["colour"], density=1, preparation="pt-s3dis", encoding=1)
        scene = PointScene(table, spec)
        torch.set_num_threads(1)
        for name in ("point-transformer", "stratified-transformer"):
            backbone = BACKBONES[name]([6], 13, None).eval()
            with torch.inference_mode():
                row(
                    f"{name}, {len(scene):,} voxels, float32",
                    f"{timed(lambda b=backbone: b(scene), 3 if 'point' in name else 1):.2f} s",
                )
        xyz = scene.positions
        unsure = np.linalg.norm(xyz - (75, 60, 0), axis=1) < 26
        confidence, neighbours = (
            np.where(unsure, rng.uniform(0.2, 0.8, len(xyz)), rng.normal(0.97, 0.01, len(xyz))),
            ball(xyz, 2.5, 34),
        )
        grow = partial(grow_region, xyz, neighbours, confidence, np.argsort(confidence)[:20], 1.5)
        seconds = timed(lambda: detect_boundary(xyz, neighbours, confidence, grow()), 7)
        row(f"HUA and GBD, a region of {grow().sum():,}", f"{seconds:.3f} s")
        torch.set_num_threads(threads)

    def review(self) -> None:
        from review_page import time_page

        self.command("discover", self.models["points"], self.cloud(10), "--out", self.out, "--false-alarms", 0.05)
        count, opening, key = time_page(self.out)
        row(f"review page, {count:,} findings", f"opens in {opening:.2f} s; a key press takes {key * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("build/bench"))
    parser.add_argument("--only", default="predict,memory,small,commands,detectors,papers,review")
    options = parser.parse_args()
    newfound.tune_process()
    print(f"{os.cpu_count()} cores, PyTorch {torch.__version__}\n\n| Work | Result |\n|---|---|")
    bench = Bench(options.data, options.work)
    for part in options.only.split(","):
        getattr(bench, part)()


if __name__ == "__main__":
    main()
