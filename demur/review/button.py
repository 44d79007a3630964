"""Run the compile that the page offers, in a process of its own, so that labelling goes on."""

import json
import shlex
import subprocess
import sys
import threading
from typing import Any

RUN = "import sys; from demur.cli.app import main; main(sys.argv[1:])"


class Button:
    def __init__(self, action: str, arguments: list[str]) -> None:
        self._action, self._arguments, self._running = action, arguments, threading.Lock()
        self._said: list[str] = []

    def press(self) -> None:
        if self._arguments and self._running.acquire(blocking=False):
            threading.Thread(target=self._run, daemon=True).start()

    def view(self) -> dict[str, Any] | None:
        command = shlex.join(["demur", *self._arguments])
        shown = {"action": self._action, "command": command, "is_running": self._running.locked(), "said": self._said}
        return shown if self._arguments else None

    def _run(self) -> None:
        try:
            command = [sys.executable, "-P", "-c", RUN, *self._arguments, "--json"]
            ran = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
            if ran.returncode:
                self._said = ran.stderr.strip().splitlines()[-1:] or ["The compile was stopped."]
                return
            report = json.loads(ran.stdout)
            out = self._arguments[self._arguments.index("--out") + 1]
            summary = report.get("routing", {}).get("summary") or report["verdict"]
            said = report["notes"][0] if report.get("kept_previous") else f"The program and its report are in {out}."
            self._said = [said, summary]
        finally:
            self._running.release()
