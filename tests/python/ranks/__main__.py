"""`python -m ranks RANK RANKS FOLDER [emulated]` runs the checks, and writes the outcomes there."""

import ctypes
import datetime
import json
import os
import sys
import traceback
from pathlib import Path

import devices
import torch
import torch.distributed as dist
from eaves.torch import engine

from ranks import experts, failures, products

CHECKS = {
    f"{module.__name__.removeprefix('ranks.')}.{name.removeprefix('check_')}": check
    for module in (products, experts, failures)
    for name, check in vars(module).items()
    if name.startswith(("check_", "finally_"))
}
ON_HOST = ("failures.", "products.compiled", "products.out_and_other_arrays")
PORTABLE = {name: check for name, check in CHECKS.items() if not name.startswith(ON_HOST)}


def emulate():
    """Gloo then moves what passes for a GPU's memory, once the stream has reached it."""
    emulator = devices.install("emulated")
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def from_dlpack(array):
        assert emulator.library.emulation_finish(ctypes.c_void_p(emulator.STREAM))
        capsule = array.__dlpack__()
        device = (ctypes.c_int32 * 2).from_address(pointer_of(capsule, b"dltensor") + 8)
        device[:] = 1, 0  # The CPU.
        return torch.from_dlpack(capsule)

    engine.from_dlpack = from_dlpack


def main(rank, ranks, folder, is_emulated):
    if is_emulated:
        emulate()
    wait = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/store", wait, ranks, rank)
    outcomes = {}
    for name, check in (PORTABLE if is_emulated else CHECKS).items():
        try:
            check()
            outcomes[name] = "passed"
        except BaseException:
            outcomes[name] = traceback.format_exc()
        (folder / f"{rank}.json").write_text(json.dumps(outcomes))
        if outcomes[name] != "passed":
            break  # The ranks are out of step. The others will find this one gone.
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), "emulated" in sys.argv[4:])
