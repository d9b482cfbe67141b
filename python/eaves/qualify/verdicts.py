"""What a case or a row comes to."""

from collections.abc import Iterable

PASS, WRONG, UNSUPPORTED, NOT_RUN = "pass", "wrong", "unsupported", "not run"

#: The worst first.
VERDICTS = (WRONG, UNSUPPORTED, NOT_RUN, PASS)

#: Why a case gave no result to check.
CRASH, TIMEOUT, MEMORY, NO_REFERENCE = "crash", "timeout", "memory", "no reference"


def of_row(cases: Iterable[tuple[str, str]]) -> str:
    """From each case's verdict and cause. A case that the plan left out does not count."""
    found = {verdict for verdict, cause in cases if verdict != NOT_RUN or cause}
    return next((verdict for verdict in VERDICTS if verdict in found), NOT_RUN)
