"""Prints a certificate for one host, and its key. The arguments are the CA's folder and the host.

It is a process of its own, because `cryptography` would stay in the http-broker's memory for good.
"""

import sys
from pathlib import Path

from skillberth.certificate_authority import CertificateAuthority
from skillberth.errors import SkillberthError


def issue(folder: Path, host: str) -> bytes:
    authority = CertificateAuthority.load(*((folder / name).read_bytes() for name in ("tls.crt", "tls.key")))
    issued = authority.issue("Skillberth http-broker", host, lifetime=authority.time_left())
    return issued.certificate + issued.key


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(issue(Path(sys.argv[1]), sys.argv[2]))
    except (SkillberthError, OSError, ValueError) as error:
        sys.exit(str(error))
