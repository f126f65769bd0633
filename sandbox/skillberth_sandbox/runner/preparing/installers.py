"""How uv, npm and micromamba each fill an empty folder, and how to read what they print and leave."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from ..request import MIB
from .image import Image, canonical_name

_UNITS = {"K": 1024, "M": MIB, "G": 1024 * MIB}
_UNPACKED_FACTOR = 2  # A download takes at least this many times its size once it is unpacked.


class Installer(ABC):
    tool: str
    mirror: str  # This is the key of `packageMirrors` that the tool obeys.
    by_hand: str  # A user installs one more package with this command.
    cache: str
    _steps: re.Pattern[str]
    _download: re.Pattern[str] | None = None

    def __init__(self, env: Mapping[str, str], image: Image) -> None:
        self.env = dict(env)
        self._home = env["HOME"]
        self._image = image

    @abstractmethod
    def arguments(self, folder: str, requirements: Sequence[str]) -> list[str]:
        """Readies the folder, which does not exist yet, and returns the tool's arguments."""

    @abstractmethod
    def finish(self, folder: str) -> list[str]:
        """Tidies up after a success, and returns what was installed, with versions."""

    def step(self, line: str) -> str | None:
        """What a line of the tool's output tells a user about its progress."""
        found = self._steps.search(line)
        return found[0] if found else None

    def announced_bytes(self, line: str) -> int:
        """The disk space that a download will take, if the line announces one."""
        found = self._download and self._download.search(line)
        return int(float(found[1]) * _UNITS[found[2].upper()] * _UNPACKED_FACTOR) if found else 0


class Uv(Installer):
    tool, mirror, by_hand = "uv", "pypi", "pip install"
    _steps = re.compile(r"(?:Resolved|Prepared) \d+ packages?|Downloading \S+ \(.*\)|Building \S+")
    _download = re.compile(r"Downloading \S+ \(([\d.]+)([KMG])iB\)")

    def __init__(self, env: Mapping[str, str], image: Image) -> None:
        super().__init__({"UV_HTTP_RETRIES": "1", **env}, image)
        # This is uv's usual cache, so `uv run` finds the same downloads there.
        self.cache = self.env.setdefault("UV_CACHE_DIR", f"{self._home}/.cache/uv")

    def arguments(self, folder: str, requirements: Sequence[str]) -> list[str]:
        # uv looks only in the target. Records without files make it count the image's packages as installed.
        os.makedirs(folder)
        for original in self._image.distributions.values():
            name = os.path.basename(original)
            os.mkdir(f"{folder}/{name}")
            os.symlink(f"{original}/METADATA", f"{folder}/{name}/METADATA")
            with open(f"{folder}/{name}/RECORD", "w", encoding="utf-8") as record:
                record.write(f"{name}/METADATA,,\n{name}/RECORD,,\n")
        python = f"{self._home}/.venv/bin/python"
        return ["pip", "install", "--python", python, "--target", folder, "--", *requirements]

    def finish(self, folder: str) -> list[str]:
        installed = []
        for name in os.listdir(folder):
            if name.endswith(".dist-info") and os.path.exists(f"{folder}/{name}/WHEEL"):
                project, _, version = name.removesuffix(".dist-info").partition("-")
                installed.append(f"{canonical_name(project)}=={version}")
            elif name.endswith(".dist-info"):
                shutil.rmtree(f"{folder}/{name}")
        return installed


class Npm(Installer):
    tool, mirror, by_hand = "npm", "npm", "npm install -g"
    _steps = re.compile(r"(?<=/)[^/\s]+(?=\.tgz )")

    def __init__(self, env: Mapping[str, str], image: Image) -> None:
        # By its own settings, npm tries a registry that does not answer for many minutes.
        retry_settings = {"retries": "1", "retry_mintimeout": "500", "timeout": "30000"}
        super().__init__(
            {**{f"npm_config_fetch_{key}": value for key, value in retry_settings.items()}, **env}, image
        )
        self.cache = f"{self._home}/.npm/_cacache"

    def arguments(self, folder: str, requirements: Sequence[str]) -> list[str]:
        os.makedirs(folder)
        return [
            "install",
            "--prefix",
            folder,
            "--no-audit",
            "--no-fund",
            "--loglevel=http",
            "--",
            *requirements,
        ]

    def finish(self, folder: str) -> list[str]:
        with open(f"{folder}/node_modules/.package-lock.json", "rb") as lock:
            packages = json.load(lock)["packages"]
        return [
            f"{path.rpartition('node_modules/')[2]}@{each.get('version')}" for path, each in packages.items()
        ]

    def step(self, line: str) -> str | None:
        archive = super().step(line)
        return archive and f"Downloaded {archive}"


class Micromamba(Installer):
    tool, mirror, by_hand = "micromamba", "conda", "micromamba create -y -p ~/.local -c conda-forge"
    _steps = re.compile(r"Resolving Environment|Total download: \S+|Linking \S+")
    _download = re.compile(r"Total download: ([\d.]+)\s*([kMG])B")

    def __init__(self, env: Mapping[str, str], image: Image) -> None:
        super().__init__({"MAMBA_REMOTE_MAX_RETRIES": "1", **env}, image)
        root = self.env["MAMBA_ROOT_PREFIX"] = f"{self._home}/.cache/micromamba"
        self.cache = f"{root}/pkgs"

    def arguments(self, folder: str, requirements: Sequence[str]) -> list[str]:
        channels = (self.env.get("CONDA_CHANNELS") or "conda-forge").split(",")
        options = ["--yes", "--prefix", folder, "--override-channels"]
        return ["create", *options, *(f"--channel={channel}" for channel in channels), *requirements]

    def finish(self, folder: str) -> list[str]:
        for pattern in ("*.conda", "*.tar.bz2"):  # The unpacked copies serve any later install.
            for archive in glob.glob(f"{glob.escape(self.cache)}/**/{pattern}", recursive=True):
                with contextlib.suppress(OSError):
                    os.unlink(archive)
        records = (name for name in os.listdir(f"{folder}/conda-meta") if name.endswith(".json"))
        return ["=".join(name.rsplit("-", 2)[:2]) for name in records]


def installers(env: Mapping[str, str], image: Image) -> dict[str, Installer]:
    return {"python": Uv(env, image), "npm": Npm(env, image), "conda": Micromamba(env, image)}
