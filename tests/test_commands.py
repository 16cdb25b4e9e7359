import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest
import safetensors.torch
from helpers import arrays_of
from sklearn.metrics import jaccard_score, roc_auc_score

import newfound
from newfound.model.file import FORMAT_VERSION


def imported_by(*words):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from newfound.cli import main; main()"
    return set(
        subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_help_imports_no_torch_and_prediction_no_lightning(point_model, lidar, tmp_path):
    assert not {"torch", "numpy"} & imported_by("--help")
    modules = imported_by("predict", point_model.path, lidar / "val.laz", "--out", tmp_path)
    assert "torch" in modules and not {"lightning", "rasterio", "timm", "sklearn"} & modules


def test_training_from_arrays_needs_no_format_library():
    script = """
import sys
sys.modules.update(dict.fromkeys(("laspy", "lazrs", "rasterio", "pyproj", "pyogrio", "shapely", "trimesh")))
import numpy as np, newfound, newfound.training.sampling
newfound.training.sampling._SAMPLED_BATCHES = 2
rng = np.random.default_rng(0)
for name, shape in (("xyz", (3000, 3)), ("image", (64, 64, 3))):
    scene = {name: rng.uniform(0, 40, shape), "labels": rng.integers(1, 3, shape[:-1])}
    data = newfound.Dataset.from_arrays({"a": 1, "b": 2}, [scene])
    print(newfound.train(data, steps=1, config={"weights": "none"}).predict(scene).classes.shape)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(3000,)\n(64, 64)\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train {data} --out {out} --hide bilding", "did you mean 'building'"),
        ("train {data} --out {out} --detector pfd", "did you mean 'pdf'"),
        ("train {data} --out {out} --detector coreseg", "does not serve points"),
        ("train {data} --out {out} --backbone unet", "unknown point backbone"),
        ("train {data} --out {out} --hidden-as gone", "'removed' or 'unlabelled'"),
        ("train {data} --out {out} --steps 0", "steps"),
        ("train {data} --out {out} --config {data}", "unknown key 'classes'"),
        ("train {data} --out {out} --device gpu9", "try cpu"),
        ("train {data} --out {out} --hide ground,tree,building", "no training element"),
        ("train {data} --out {data}", "is an input"),
        ("train missing.toml --out {out}", "missing.toml: no such file"),
        ("predict {model} missing.laz --out {out}", "missing.laz: no such file"),
        ("predict {model} {image} --out {out}", "this model reads points"),
        ("predict {model} {data} --out {out} --false-alarms 2", "0.02 means 2%"),
        ("predict {model} {data} --out {out} --replace 3", "--set-classification"),
        ("predict {data} {data} --out {out}", "not a model"),
        ("evaluate {model} {data} --split tset", "did you mean 'test'"),
        ("calibrate {model} {data} --out {model}", "is an input"),
        ("review {out}", "newfound discover"),
    ],
)
def test_a_mistake_is_one_line_with_status_2(run, point_model, lidar, imagery, tmp_path, line, cause):
    names = {
        "data": lidar / "dataset.toml",
        "model": point_model.path,
        "image": imagery / "val_rgb.tif",
        "out": tmp_path / "x",
    }
    status, out, err = run(*(word.format(**names) for word in line.split()))
    assert (status, out) == (2, "") and err.splitlines()[-1].startswith("error: ") and cause in err.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_evaluate_agrees_with_scikit_learn_on_the_written_file(run, point_model, lidar, tmp_path):
    assert run("predict", point_model.path, lidar / "test.laz", "--out", tmp_path)[0] == 0
    status, out, _ = run("evaluate", point_model.path, lidar / "dataset.toml", "--json", tmp_path / "f.json")
    figures, result = json.loads((tmp_path / "f.json").read_text()), laspy.read(tmp_path / "test.laz")
    known = np.array(result.classification) != 64
    assert figures["unknown"]["auroc"] == pytest.approx(roc_auc_score(~known, result.UnknownScore), abs=1e-4)
    assert figures["miou"] == pytest.approx(
        jaccard_score(result.classification[known], result.ClosestKnownClass[known], average="macro")
    )
    assert figures["false_alarms"] == pytest.approx((result.PredictedClassification[known] == 254).mean())
    assert status == 0 and f"{figures['miou']:.3f}" in out


def test_the_report_is_self_contained_and_names_stay_text(point_model, lidar, tmp_path):
    scene = arrays_of(lidar / "test.laz") | {"labels": np.array(laspy.read(lidar / "test.laz").classification)}
    data = newfound.Dataset.from_arrays({"ground": 2, "<script>$_^$</script>": 64}, test=[scene])
    newfound.evaluate(point_model, data, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;$_^$" in page
    assert page.count("<img") == page.count('<img src="data:image/png') == 6


def test_a_damaged_or_newer_model_gets_a_clear_error(point_model, tmp_path):
    data, path = point_model.path.read_bytes(), tmp_path / "m.safetensors"
    for damaged in (data[: len(data) // 2], data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], b""):
        path.write_bytes(damaged)
        with pytest.raises(newfound.NewfoundError, match="damaged"):
            newfound.load(path)
    safetensors.torch.save_file({}, path, {"newfound_format": str(FORMAT_VERSION + 1)})
    with pytest.raises(newfound.NewfoundError, match="upgrade newfound"):
        newfound.load(path)


def test_the_benchmark_trains_a_backbone_once_and_resumes(run, lidar, tmp_path, monkeypatch, few_samples):
    from newfound.training import loop

    fits, fit = [], loop._train
    monkeypatch.setattr(loop, "_train", lambda *given: (fits.append(1), fit(*given)))
    command = ["benchmark", lidar / "dataset.toml", "--out", tmp_path, "--steps", 5, "--hide", "tall=tree,building"]
    assert run(*command, "--detectors", "msp,knn")[0] == 0 and len(fits) == 1
    status, out, _ = run(*command, "--detectors", "msp,knn,pdf:gbd=false")
    rows = json.loads((tmp_path / "results.json").read_text())
    assert status == 0 and len(fits) == 2 and [row["method"] for row in rows] == ["msp", "knn", "pdf:gbd=false"]
    assert f"| tall | knn | {rows[1]['hidden_ranking']['auroc']:.3f} |" in out
    assert rows[1]["figures"] | {"fragmentation": 0} == newfound.evaluate(
        tmp_path / "models" / rows[1]["model"], lidar / "dataset.toml"
    ) | {"fragmentation": 0}
    assert {"auroc-removed.png", "report.html"} <= {path.name for path in Path(tmp_path).iterdir()}


def test_no_module_hides_a_python_call():
    """Importing `newfound.x` would replace the call `newfound.x`."""
    assert not {module.name for module in pkgutil.iter_modules(newfound.__path__)} & set(newfound.__all__)
