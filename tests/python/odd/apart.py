"""Runs trials in a child process, so that a crash, a hang or a huge allocation is one failure."""

import collections
import contextlib
import faulthandler
import json
import os
import re
import resource
import signal
import tempfile
import traceback
import warnings
from pathlib import Path

import torch

from odd.changes import IS_SANITIZED
from odd.judge import Judge
from odd.trials import trial_of

MEMORY = 1 << 30
#: Of processor time, for a trial that takes milliseconds.
HANG_SECONDS = 60 if IS_SANITIZED else 10


def work(name, numbers, log):
    def note(**facts):
        print(json.dumps(facts), file=log, flush=True)

    @contextlib.contextmanager
    def outside():
        note(outside=True)
        try:
            yield
        finally:
            note(outside=False)

    # AddressSanitizer reserves terabytes, and has a limit of its own: see tools/sanitize.sh.
    if not IS_SANITIZED:
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        limit = pages * resource.getpagesize() + MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    faulthandler.disable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
        trial = trial_of(name, number)
        note(number=number, call=str(trial), outside=False)
        try:
            note(verdict=Judge(trial, outside).run())
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1].name
            note(verdict="failed", why=f"in {place}: {error!r}"[:600])


def run_trials(name, numbers):
    """The count of each verdict, and a text for each failure."""
    # PyTorch imports much at its first meta call and first backward. Each child would do so again.
    torch.empty(2, device="meta").expand(3, 2).clone() + 1
    x = torch.ones(1, requires_grad=True)
    torch.autograd.grad(x * x, x, torch.ones(1))
    counts, failures = collections.Counter(), []
    while numbers:
        with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryFile("w+") as errors:
            if (child := os.fork()) == 0:
                os.dup2(errors.fileno(), 2)
                try:
                    work(name, numbers, log)
                except BaseException:
                    os.write(2, traceback.format_exc().encode())
                    os._exit(1)
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            log.seek(0), errors.seek(0)
            trials = []
            for facts in map(json.loads, log):
                trials.append(facts) if "number" in facts else trials[-1].update(facts)
            if status:
                why = f"{signal.Signals(-status).name if status < 0 else ''} {errors.read(2500)}"
                assert trials and "verdict" not in trials[-1], f"no trial was made: {why}"
                trials[-1].update(verdict="failed", why=why)
                if trials[-1]["outside"]:
                    trials[-1]["verdict"] = "too much for PyTorch"
                elif IS_SANITIZED and re.search("out-of-memory|allocation-size-too-big", why):
                    trials[-1]["verdict"] = "refused"  # Its `new` aborts where the real one throws.
        counts.update(trial["verdict"] for trial in trials)
        failures += [
            "#{number} {call}: {why}".format(**t) for t in trials if t["verdict"] == "failed"
        ]
        numbers = numbers[len(trials) :]
    return counts, failures
