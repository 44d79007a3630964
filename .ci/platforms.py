"""Resolve as `uv run` does in a new clone, and fail if a supported platform and Python lack a wheel of any package.

uv locks the newest version of a package whether or not it has a wheel for every platform. When a release drops one,
bound that package for that platform in pyproject.toml.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging import tags
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

PROJECT = Path(__file__).parent.parent / "pyproject.toml"
OLDEST_GLIBC = 31  # 2.31, which llguidance's wheels need
NEWEST_PYTHON = 15  # 3.15, the last to try if requires-python has no upper bound
SOURCE_ONLY = {"pyspark"}  # Python and jars, which install anywhere with no compiler


@dataclass(frozen=True)
class Platform:
    name: str
    system: str
    machine: str
    wheel_tags: list[str]
    release: str = "0"

    def markers(self, minor: int) -> dict[str, str]:
        return {
            "implementation_name": "cpython",
            "implementation_version": f"3.{minor}.0",
            "os_name": "nt" if self.system == "Windows" else "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_release": self.release,
            "platform_system": self.system,
            "python_full_version": f"3.{minor}.0",
            "python_version": f"3.{minor}",
            "sys_platform": "win32" if self.system == "Windows" else self.system.lower(),
        }

    def accepted(self, minor: int) -> set[tags.Tag]:
        python = f"cp3{minor}"
        return {
            *tags.cpython_tags((3, minor), [python], self.wheel_tags),
            *tags.compatible_tags((3, minor), python, self.wheel_tags),
        }


def linux(machine: str) -> Platform:
    versions = ["1", "2010", "2014", *(f"_2_{glibc}" for glibc in range(5, OLDEST_GLIBC + 1))]
    return Platform(f"Linux {machine}", "Linux", machine, [f"manylinux{version}_{machine}" for version in versions])


def macos(version: int, darwin: str, machine: str) -> Platform:
    wheel_tags = list(tags.mac_platforms((version, 0), machine))
    return Platform(f"macOS {version} {machine}", "Darwin", machine, wheel_tags, darwin)


PLATFORMS = [
    linux("x86_64"),
    linux("aarch64"),
    Platform("Windows x86_64", "Windows", "AMD64", ["win_amd64"]),
    # A later macOS gets the same versions as 14, and accepts its wheels.
    macos(13, "22.1.0", "arm64"),
    macos(14, "23.0.0", "arm64"),
    macos(13, "22.1.0", "x86_64"),
    macos(14, "23.0.0", "x86_64"),
]


def new_lock() -> dict[str, Any]:
    """Made in an empty folder, because uv keeps the versions of a lock that it finds."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(PROJECT, folder)
        command = [os.environ.get("UV", "uv"), "export", "--quiet", "--python", sys.executable]
        command += ["--format", "pylock.toml", "--all-extras", "--all-groups", "--no-emit-project"]
        subprocess.run([*command, "--output-file", "pylock.toml"], cwd=folder, check=True)
        return tomllib.loads(Path(folder, "pylock.toml").read_text(encoding="utf-8"))


def offered(package: dict[str, Any]) -> set[tags.Tag]:
    names = [wheel.get("name") or wheel["url"].rpartition("/")[2] for wheel in package.get("wheels", [])]
    return {tag for name in names for tag in parse_wheel_filename(name)[3]}


def main() -> None:
    lock = new_lock()
    minors = [minor for minor in range(NEWEST_PYTHON + 1) if f"3.{minor}.0" in SpecifierSet(lock["requires-python"])]
    packages = [(package, offered(package)) for package in lock["packages"] if package["name"] not in SOURCE_ONLY]
    missing = defaultdict(list)
    for platform in PLATFORMS:
        for minor in minors:
            markers, accepted = platform.markers(minor), platform.accepted(minor)
            for package, wheels in packages:
                needed = "marker" not in package or Marker(package["marker"]).evaluate(markers)
                if needed and wheels.isdisjoint(accepted):
                    missing[package["name"], package["version"], platform.name].append(f"3.{minor}")
    for (name, version, where), pythons in sorted(missing.items()):
        print(f"{name} {version} has no wheel for {where}, Python {', '.join(pythons)}", file=sys.stderr)
    if missing:
        sys.exit("Bound these packages, or requires-python, in pyproject.toml.")


if __name__ == "__main__":
    main()
