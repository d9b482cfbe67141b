"""A report as one web page, which needs no other file."""

from pathlib import Path

import jinja2

from eaves.qualify import plots, summary
from eaves.qualify.summary import Json
from eaves.qualify.verdicts import VERDICTS


def as_file(report: Json) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html")
    return page.render(report=report, summary=summary, plots=plots, verdicts=VERDICTS).encode()
