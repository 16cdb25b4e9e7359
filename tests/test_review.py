import http.client
import json
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.request import ProxyHandler, Request, build_opener

import pyogrio
import pytest
from helpers import NEWFOUND

import newfound
from newfound.findings.server import ReviewServer


@contextmanager
def serving(model, folder, out):
    newfound.discover(model, folder / "dataset.toml", out)
    with ReviewServer(out) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def labels(server):
    return pyogrio.raw.read(server.findings, layer="findings", columns=["label"])[3][0].tolist()


def test_only_the_page_itself_is_answered(point_model, lidar, tmp_path):
    def status(path, body=None, **headers):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request(
            "POST" if body else "GET", path, body and json.dumps(body), {"Content-Type": "application/json"} | headers
        )
        return connection.getresponse().status

    with serving(point_model, lidar, tmp_path) as server:
        decision = {"ids": [1], "label": "x"}
        assert server.server_address[0] == "127.0.0.1" and status("/findings") == 200
        assert status("/findings", Host="example.org") == 403
        assert status("/label", decision, Origin="http://example.org") == 403
        assert status("/label", decision, **{"Content-Type": "text/plain"}) == 400
        assert status("/label", {"ids": 1}) == status("/scene/999999") == 400
        assert {status(path) for path in ("/findings.gpkg", "/test.laz", "/../server.py", "/scene/../1")} == {404}
        assert not any(labels(server))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_open_select_name_reload_undo(trained, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    name = "<b>x</b> '=1+1"
    with serving(*trained, tmp_path) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        problems, asked = [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("response", lambda response: asked.append((response.url.startswith(server.url), response.ok)))
        page.goto(server.url)
        page.locator(".card").nth(1).click()
        expect(page.locator("#title")).to_have_text("Finding 2")
        expect(page.locator("#viewer")).not_to_have_attribute("data-elements", "0")
        pictures = set()
        for key in "123":
            page.keyboard.press(key)
            pictures.add(page.locator("#viewer").evaluate("canvas => canvas.toDataURL()"))
        assert len(pictures) == 3

        page.keyboard.press("n")
        page.keyboard.type(name + "\n")
        expect(page.locator("#status")).to_have_text("Saved")
        named = labels(server)
        assert named[1] == name
        page.keyboard.press("x")
        expect(page.locator("#scope option").first).to_have_text("Whole group (1)")
        page.keyboard.press("d")
        expect(page.locator(".card.dismissed")).to_have_count(1)
        assert labels(server) == [named[0], "dismissed", *named[2:]]

        page.reload()
        expect(page.locator(".card.dismissed")).to_have_count(1)
        page.keyboard.press("u")
        expect(page.locator(".card.named span").first).to_have_text(name)
        assert page.locator("b").count() == 0
        for _ in range(2):
            page.keyboard.press("u")
        expect(page.locator(".card.named, .card.dismissed")).to_have_count(0)
        assert not any(labels(server))

        page.locator("#rate").press("Home")
        expect(page.locator("#rate-value")).to_have_text("0.001%")
        assert not problems and set(asked) == {(True, True)}


def test_a_decision_survives_a_kill(point_model, lidar, tmp_path):
    newfound.discover(point_model, lidar / "test.laz", tmp_path)
    with subprocess.Popen(
        [*NEWFOUND, "review", tmp_path, "--no-browser"], stdout=subprocess.PIPE, text=True
    ) as process:
        url = re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]
        decision = Request(url + "label", b'{"ids": [1], "label": "tank"}', {"Content-Type": "application/json"})
        build_opener(ProxyHandler({})).open(decision).close()
        process.kill()
    assert labels(SimpleNamespace(findings=tmp_path / "findings.gpkg"))[0] == "tank"
