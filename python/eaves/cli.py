"""The `eaves` command."""

import argparse
import difflib
import functools
import importlib
import json
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import eaves
from eaves import _core, catalogue
from eaves._ops import OPERATORS
from eaves._signatures import parameter_list
from eaves.qualify.errors import InputError
from eaves.qualify.summary import printable


def _fail(command: str, message: object) -> int:
    print(printable(f"eaves {command}: {message}"), file=sys.stderr)
    return 2


def _delegate(module: str, arguments: argparse.Namespace) -> int:
    try:
        command = importlib.import_module(module)
    except ModuleNotFoundError as error:
        return _fail(arguments.command, f"needs {error.name}: pip install 'eaves[qualify]'")
    try:
        return int(command.main(arguments))
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        return _fail(arguments.command, error)


def _qualify(arguments: argparse.Namespace) -> int:
    if arguments.full:  # PyTorch then asks for huge pages, which saves most of the page faults.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    return _delegate("eaves._qualify", arguments)


def _workload(_: argparse.Namespace) -> int:
    print(Path(__file__).with_name("qualify").joinpath("world_model.toml").read_text(), end="")
    return 0


def _describe(variant: catalogue.Variant, name: str) -> None:
    print(f"{name} is", "\n  or ".join(variant.in_python()))
    reading = variant.reading and f"This meaning is the project's own reading: {variant.reading}"
    for text in filter(None, (reading, variant.note)):
        print(textwrap.indent(textwrap.fill(text, 96), "    "))
    print()


def _ops(arguments: argparse.Namespace) -> int:
    name = arguments.name
    variant = catalogue.by_name().get(name)
    wanted = {name, *map(catalogue.operator_of, variant.calls if variant else ())}
    found = [op for op in OPERATORS.values() if name is None or op.name in wanted]
    if not found:
        near = difflib.get_close_matches(name, [*OPERATORS, *catalogue.by_name()])
        hint = f"; near: {', '.join(dict.fromkeys(near))}" if near else ""
        return _fail("ops", f"no operator {name!r}{hint}")
    if arguments.json:
        listed = [
            {"name": op.name, "family": op.family, "catalogue_names": catalogue.names_of(op.name)}
            for op in found
        ]
        print(json.dumps(listed, indent=1))
    elif name:
        if variant:
            _describe(variant, name)
        for op in found:
            print(f"eaves.{op.name}({parameter_list(op)})\n{textwrap.indent(op.doc, '    ')}")
    else:
        for op in sorted(found, key=lambda op: op.family):
            print(f"{op.family:11}{op.name:21} {op.doc.splitlines()[0]}")
    return 0


def _platform() -> str:
    """A build for a GPU alone has none."""
    names = _core.platforms()
    return f"{eaves.platform()} (available: {', '.join(names)})" if names else "none"


def _info(args: argparse.Namespace) -> int:
    folder = Path(_core.__file__).parent
    if args.aclnn_home:
        print(folder / "eaves_aclnn")
        return 0
    has_cuda = (folder / "libeaves_cuda.so").exists()
    print(f"version    {eaves.__version__}")
    print(f"platform   {_platform()}")
    print(f"cuda       {'built' if has_cuda else 'not built'}")
    print(f"cache      {_core.cache_bytes() / 2**20:g} MiB")
    print(f"operators  {len(OPERATORS)}")
    print(f"library    {folder}")
    return 0


def _between(low: int, high: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"expected {low} to {high}, got {text}")
        return int(text)

    return integer


def _add_qualify_options(qualify: argparse.ArgumentParser) -> None:
    qualify.epilog = "Exit status: 0 if every row passes, 1 if some row does not, 2 for bad input."
    option = qualify.add_argument
    option(
        "workload",
        nargs="?",
        type=Path,
        help="a TOML workload, or a sheet (default: the built-in workload)",
    )
    option("--rows", metavar="IDS", help="only these rows, as in O13,O18")
    option(
        "--impl",
        choices=("eaves", "torch"),
        default="eaves",
        help="whose operators to qualify (default: eaves)",
    )
    option(
        "--device",
        default="cpu",
        metavar="D",
        help="cpu, cuda or cuda:N; with --impl torch, any of PyTorch's (default: cpu)",
    )
    option(
        "--import",
        action="append",
        default=[],
        dest="plugins",
        metavar="MODULE",
        help="first import this module or .py file, such as a device's plug-in",
    )
    option(
        "--tolerance",
        choices=("strict", "loose"),
        help="round once, or after every step (default: strict for eaves, loose for torch)",
    )
    option(
        "--timeout",
        type=_between(1, 1 << 20),
        metavar="SECONDS",
        help="run cases in another process, each for at most this long (--impl torch: 120)",
    )
    option("--resume", action="store_true", help="go on from where the same command was stopped")
    option("--compile", action="store_true", help="also time torch.compile, on forward cases")
    option("--json", type=Path, metavar="FILE", help="write the report here")
    option("--html", type=Path, metavar="FILE", help="write the report here, as a web page")
    option("--sheet", type=Path, metavar="FILE", help="write a copy of the sheet, with verdicts")
    option("--save", type=Path, metavar="FILE", help="write the workload as it was read, in TOML")
    option(
        "--full",
        action="store_true",
        help="check up to each row's limits, as far as memory allows; time nothing",
    )
    option(
        "--dry-run",
        action="store_true",
        help="show a sheet's reading, or a workload's cases, and run nothing",
    )
    option(
        "--memory",
        type=_between(1, 1 << 20),
        metavar="MIB",
        help="the size of the largest tensor (default: twice the last-level cache; 256 on a GPU)",
    )
    option(
        "--effort",
        type=_between(0, 100),
        default=1,
        metavar="N",
        help="time N times as many rounds; 0 only checks (default: 1)",
    )
    option = qualify.add_argument_group("to replay one case of a report").add_argument
    option("--case", metavar="CALL", help="as in 'relu(float32[3,5])'")
    option("--direction", choices=("forward", "backward", "jvp"), default="forward")
    option("--kind", choices=("corner", "awkward", "typical", "limit"), default="typical")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="eaves", description=eaves.__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(required=True, dest="command")

    def command(name: str, run: Callable[..., int], about: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        added.set_defaults(run=run)
        return added

    _add_qualify_options(command("qualify", _qualify, "Check and time each row of a workload."))

    about = "Run a PyTorch program, and record its operators as a workload."
    trace = command("trace", functools.partial(_delegate, "eaves.tracing.command"), about)
    trace.add_argument("script", type=Path, help="a Python file")
    trace.add_argument("words", nargs="*", metavar="ARG", help="its arguments, after --")
    trace.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="WORKLOAD",
        help="the TOML file to write",
    )

    about = "List what got worse between two JSON reports."
    compare = command("compare", functools.partial(_delegate, "eaves.qualify.compare"), about)
    compare.epilog = "Exit status: 0 if nothing is worse, 1 if something is, 2 for bad input."
    compare.add_argument("old", type=Path)
    compare.add_argument("new", type=Path)
    compare.add_argument(
        "--slower",
        type=_between(1, 10_000),
        default=25,
        metavar="PERCENT",
        help="how much slower a case may get (default: 25)",
    )

    ops = command("ops", _ops, "List the operators, or describe one.")
    ops.add_argument("name", nargs="?", help="an operator's name, or a catalogue name")
    ops.add_argument("--json", action="store_true", help="print a JSON list")

    command("workload", _workload, "Print the built-in workload, to copy and edit.")
    command("info", _info, "Show the version and the platform in use.").add_argument(
        "--aclnn-home",
        action="store_true",
        help="print only the folder with the aclnn C API's include/ and lib64/",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # argparse would not take the script's own words after an option of eaves'.
    own = words.index("--") if words[:1] == ["trace"] and "--" in words else len(words)
    arguments = _parser().parse_args(words[:own])
    if words[own:]:
        arguments.words += words[own + 1 :]
    try:
        _platform(), _core.cache_bytes()
    except (ValueError, NotImplementedError) as error:
        return _fail(arguments.command, error)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # `eaves ops | head` ends quietly.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status
