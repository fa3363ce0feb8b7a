"""What a stored winner holds for: a problem and its arguments, the file's tilings, its sources and its packages."""

import hashlib
from importlib import metadata
from pathlib import Path

from .._workbench import Message


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def problem_class(manifest: Message, folder: Path) -> str:
    """It changes with the sources, which are named from the file's `folder`, and with the packages' versions."""
    sources = [(folder / name).read_bytes() if (folder / name).is_file() else None for name in manifest["sources"]]
    versions = [[found.version for found in metadata.distributions(name=name)][:1] for name in manifest["packages"]]
    return f"{manifest['problem']}; sources {digest([manifest['tilings'], sources, versions])}"
