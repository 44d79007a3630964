"""The routing report in a real browser."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from routing import compiled, tickets

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
MOVE_THE_SLIDER = """<script>
const said = () => document.getElementById("outcome").textContent;
const before = said(), cost = document.getElementById("cost");
cost.value = -3;
cost.dispatchEvent(new Event("input"));
document.title = [before, said(), document.querySelectorAll("#trade-off polyline, #planted").length].join("|");
</script>"""


@pytest.mark.slow
@pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH, as .ci/run installs it")
@pytest.mark.parametrize("count", [6, 77])
def test_the_slider_starts_at_the_reports_figures_and_decides_anew(count, tmp_path):
    labels = [f"</script><b/id=planted>{n}" for n in range(count)]
    routing = compiled(tickets(10 * count + 200, labels=labels), risk="0,-10,-3").report["routing"]
    (page := tmp_path / "page.html").write_text(
        Path("compiled/report.html").read_text(encoding="utf-8") + MOVE_THE_SLIDER, encoding="utf-8"
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'browser'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run([BROWSER, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120)
    before, after, drawn = re.search("<title>(.*?)</title>", shown.stdout)[1].split("|")
    share, saving = re.search(r"routes (\d+)% .* saves ([\d,]+)", before).groups()
    assert (int(share), int(saving.replace(",", ""))) == pytest.approx(
        (routing["automated"] / 10, routing["saving"]), abs=0.51
    )
    assert after.startswith("It routes 100%") and drawn == "1"
