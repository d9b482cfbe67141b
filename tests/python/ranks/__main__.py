"""`python -m ranks RANK RANKS FOLDER` runs the checks, and writes each one's outcome there."""

import datetime
import json
import os
import sys
import traceback
from pathlib import Path

import torch.distributed as dist

from ranks import experts, failures, products

CHECKS = {
    f"{module.__name__.removeprefix('ranks.')}.{name.removeprefix('check_')}": check
    for module in (products, experts, failures)
    for name, check in vars(module).items()
    if name.startswith(("check_", "finally_"))
}


def main(rank, ranks, folder):
    wait = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/store", wait, ranks, rank)
    outcomes = {}
    for name, check in CHECKS.items():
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
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
