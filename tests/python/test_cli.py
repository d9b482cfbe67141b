import json
import os
import subprocess
import sys

import eaves
from eaves import cli
from eaves.qualify import workload


def run(*arguments, prelude="", **environment):
    script = f"import sys; {prelude}\nfrom eaves.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_ops(capsys):
    assert cli.main(["ops", "--json"]) == 0
    listed = {op["name"]: op for op in json.loads(capsys.readouterr().out)}
    assert listed["mean"] == {
        "name": "mean",
        "family": "reduction",
        "catalogue_names": ["reduce_mean"],
    }
    assert cli.main(["ops", "gelu_v2"]) == 0
    assert "eaves.gelu(x, *, approximate='none', out=None)" in capsys.readouterr().out
    assert cli.main(["ops", "softmx"]) == 2
    assert "softmax" in capsys.readouterr().err


def test_the_printed_workload_can_be_read_back(capsys):
    assert cli.main(["workload"]) == 0
    assert len(workload.parse(capsys.readouterr().out).rows) == 49


def test_the_environment_chooses_the_platform():
    for name in eaves._core.platforms():
        assert f"platform   {name} " in run("info", EAVES_PLATFORM=name).stdout
    refused = run("info", EAVES_PLATFORM="avx9")
    assert refused.returncode == 2
    assert "EAVES_PLATFORM: expected one of" in refused.stderr


def test_qualify_names_the_extra_that_it_needs():
    refused = run("qualify", prelude="sys.modules['torch'] = None")
    assert refused.returncode == 2
    assert "pip install 'eaves[qualify]'" in refused.stderr
