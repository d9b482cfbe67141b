"""Reads inputs of bounded size, and writes outputs whole or not at all."""

import os
from collections.abc import Mapping
from pathlib import Path

from eaves.qualify.errors import InputError


def read(path: Path, most_mib: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read((most_mib << 20) + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(data) > most_mib << 20:
        raise InputError(f"{path}: size: expected at most {most_mib} MiB, got more")
    return data


def _same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def check_targets(targets: Mapping[str, Path | None], source: Path, what: str) -> None:
    """Finds out before the work, rather than after it, whether each flag's file can be written."""
    taken = {f"the {what} itself": source}
    for flag, path in targets.items():
        if path is None:
            continue
        for name, other in taken.items():
            if _same(path, other):
                raise InputError(f"{flag} {path}: that is {name}")
        is_stream = path.exists() and not path.is_file()
        needed = [path] if is_stream else [path.resolve().parent, *[path] * path.exists()]
        if (
            path.is_dir()
            or not path.parent.is_dir()
            or not all(os.access(p, os.W_OK) for p in needed)
        ):
            raise InputError(f"{flag} {path}: cannot write a file there")
        taken[f"also the file of {flag}"] = path


def write(path: Path, data: bytes) -> None:
    """Replaces the file in one step, so that an interruption leaves the old one."""
    if path.exists() and not path.is_file():  # A pipe or a device.
        path.write_bytes(data)
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(data)
        if path.exists():
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
