"""Every operator on odd shapes, strides, dtypes, values, aliases and options: a right answer or a
clear error, and never a crash. `--rounds` runs more, and tools/sanitize.sh adds the sanitizers."""

import pytest
from eaves.spec import SPECS
from odd.apart import run_trials

TRIALS = 24


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("name", SPECS)
def test_odd_calls(name, rounds, record_property):
    counts, failures = run_trials(name, range(TRIALS * rounds))
    assert not failures, "\n".join(failures)
    for verdict, count in counts.items():
        record_property(f"odd calls, {verdict}", count)
