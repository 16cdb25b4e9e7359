"""Times the review page in Chromium, with 5,000 findings."""

import shutil
import threading
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from newfound.findings.server import ReviewServer
from newfound.findings.store import open_findings

FINDINGS = 5000
_COLUMNS = 'geom, file, score, size, z_min, z_max, closest_class, "group", label'


def time_page(folder: Path) -> tuple[int, float, float]:
    """The number of findings, the seconds until the gallery shows, and those from a key press to the next frame."""
    with open_findings(folder / "findings.gpkg", write=True) as store:
        while (
            count := store.sql.execute("SELECT count(*) FROM findings").fetchone()[0]
        ) < FINDINGS:  # repeat the real ones
            more = count, FINDINGS - count
            store.sql.execute(
                f"INSERT INTO findings (id, {_COLUMNS}) SELECT id + ?, {_COLUMNS} FROM findings WHERE id <= ?", more
            )
            rest = "input, notes, tile, piece, runs FROM newfound_members WHERE finding <= ?"
            store.sql.execute(f"INSERT INTO newfound_members SELECT finding + ?, {rest}", more)
    with ReviewServer(folder) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(server.url, wait_until="commit")
        page.wait_for_selector(".card")
        opening = time.perf_counter() - start
        page.wait_for_load_state("networkidle")
        start = time.perf_counter()
        for _ in range(20):
            page.keyboard.press("ArrowRight")
            page.evaluate("new Promise(requestAnimationFrame)")
        key = (time.perf_counter() - start) / 20
        server.shutdown()
    return count, opening, key
