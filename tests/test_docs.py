"""The manual's commands and examples run, and it matches the code."""

import ast
import re
import shlex
from pathlib import Path

import pytest
import timm

import newfound
from newfound.findings.store import open_findings
from newfound.town.datasets import write_datasets

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def name_the_first_group(folder, port, browser):
    with open_findings(folder / "findings.gpkg", write=True) as store:
        store.decide(
            [number for (number,) in store.sql.execute('SELECT id FROM findings WHERE "group" = 1')],
            "label",
            "storage tank",
        )


@pytest.mark.parametrize("page", ["lidar", "imagery"])
def test_the_walk_throughs_run(page, run, tmp_path, monkeypatch, few_samples):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False}))
    monkeypatch.setattr("newfound.findings.server.serve", name_the_first_group)
    monkeypatch.chdir(tmp_path)
    demo, *commands = (
        shlex.split(line)[1:] for block in blocks(f"docs/{page}.md", "sh") for line in block.splitlines()
    )
    assert demo == ["demo", "--out", "demo"]
    write_datasets(Path("demo"), size=66)
    printed = ""
    for words in commands:
        status, out, err = run(*words, *["--steps", 8] * (words[0] in ("train", "learn")))
        assert status == 0, err
        printed += out
    assert "building, storage tank." in printed.replace(", road", "") and Path("report.html").exists()


@pytest.mark.slow
def test_the_demo_finds_and_learns_its_tanks_without_a_network(run, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the demo used the network"))
    assert run("demo", "--out", tmp_path)[0] == 0
    assert (tmp_path / "report.html").read_text().count("<h2>") == 4
    for folder in (tmp_path / "lidar", tmp_path / "imagery"):
        before, after = (newfound.evaluate(folder / f"{name}.safetensors", folder) for name in ("town", "tanks"))
        assert before["unknown"]["auroc"] > 0.95 and after["classes"]["storage_tank"]["iou"] > 0.85


def test_the_python_example_runs():
    names = {}
    exec(blocks("docs/python.md", "python")[0], names)
    assert (names["result"].closest == names["scene"]["labels"]).mean() > 0.9


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                    page.name,
                    anchor,
                )


def test_imports_run_down_the_architectures_list():
    table = (ROOT / "docs/architecture.md").read_text().split("| Package | Job |")[1].split("\n\n")[0]
    ranks = {
        name: rank
        for rank, row in enumerate(table.splitlines())
        for name in re.findall(r"`(\w+)`", row.split(" | ")[0])
    }
    for path in (ROOT / "src/newfound").rglob("[!_]*.py"):
        own = path.relative_to(ROOT / "src/newfound").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("newfound."):
                other = node.module.split(".")[1]
                assert other == own or ranks[other] > ranks[own] or (own, other) == ("api", "town"), (path, other)
