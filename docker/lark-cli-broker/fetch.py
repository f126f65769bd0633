"""Usage: fetch.py RELEASES_URL STAGED_FOLDER DESTINATION

Writes lark-cli for this machine's architecture, from the first of:
    STAGED_FOLDER/linux-ARCH/lark-cli                   a binary that you vouch for
    STAGED_FOLDER/lark-cli-VERSION-linux-ARCH.tar.gz    the pinned release
    RELEASES_URL                                        the same, downloaded
"""

import hashlib
import io
import platform
import sys
import tarfile
import urllib.request
from pathlib import Path

VERSION = "1.0.96"
# From checksums.txt of that release.
CHECKSUMS = {
    "amd64": "5d1fa96832307b13298fdb11c477ab3f31c3e98026fec585b4b2eb7f63960c36",
    "arm64": "a83124bad70ddb5a42c8d10a80e8d52f49913b1cb397c7a0a835bd0ddb65f3e2",
}
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
ELF_MACHINES = {"amd64": b"\x3e\x00", "arm64": b"\xb7\x00"}
LARGEST_ARCHIVE = 256 << 20


def obtain(releases: str, staged: Path, architecture: str) -> bytes:
    if links := [path for path in (staged, *staged.rglob("*")) if path.is_symlink()]:
        sys.exit(f"{links[0]} is a symbolic link; stage the file itself")
    name = f"lark-cli-{VERSION}-linux-{architecture}.tar.gz"
    if (binary := staged / f"linux-{architecture}" / "lark-cli").is_file():
        return binary.read_bytes()
    archive = (staged / name).read_bytes() if (staged / name).is_file() else download(releases, name)
    if hashlib.sha256(archive).hexdigest() != CHECKSUMS[architecture]:
        sys.exit(f"{name} does not have the pinned SHA-256 {CHECKSUMS[architecture]}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if member.isfile() and Path(member.name).name == "lark-cli" and (file := tar.extractfile(member)):
                return file.read()
    sys.exit(f"{name} holds no lark-cli")


def download(releases: str, name: str) -> bytes:
    url = f"{releases}/v{VERSION}/{name}"
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return bytes(response.read(LARGEST_ARCHIVE))
    except OSError as error:
        sys.exit(f"cannot download {url} ({error}); put that file into staged/ instead")


def main(releases: str, staged: str, destination: str) -> None:
    architecture = ARCHITECTURES.get(platform.machine())
    if architecture is None:
        sys.exit(f"no checksum is pinned for {platform.machine()}; build for amd64 or arm64")
    binary = obtain(releases, Path(staged), architecture)
    if binary[:4] != b"\x7fELF" or binary[18:20] != ELF_MACHINES[architecture]:
        sys.exit(f"lark-cli is no Linux binary for {architecture}")
    Path(destination).write_bytes(binary)
    Path(destination).chmod(0o755)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
