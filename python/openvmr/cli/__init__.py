"""The `openvmr` command.

Each public module of this package is the command of that name. Its docstring is the help, `add_arguments(parser)`
declares its options, and `run(args)` returns the exit status. Commands import the library inside `run`, so that
`--help` does not load torch.
"""

import argparse
import importlib
import logging
import pkgutil
import re
import sys
from collections.abc import Sequence

import openvmr
from openvmr.common.errors import OpenVMRError

ERROR = 2
INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="openvmr", description=openvmr.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{__name__}.{found.name}")
        about = module.__doc__ or ""
        command = commands.add_parser(
            found.name.replace("_", "-"), help=about.partition("\n")[0], description=about, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run, parser=command)
    return parser


class _Notices(logging.Formatter):
    """Shows a parameter that the library names, such as `text_features`, as the command's option if it has one."""

    def __init__(self, command: argparse.ArgumentParser) -> None:
        super().__init__()
        self._options = re.findall(r"--[\w-]+", command.format_usage())

    def _option(self, name: re.Match[str]) -> str:
        option = "--set" if name[1] == "settings" else "--" + name[1].replace("_", "-")
        return option if option in self._options else name[0]

    def formatMessage(self, record: logging.LogRecord) -> str:
        return re.sub(r"`(\w+)`", self._option, record.message)


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    logger, notices = logging.getLogger("openvmr"), logging.StreamHandler(sys.stderr)
    notices.setFormatter(_Notices(args.parser))
    logger.addHandler(notices)
    logger.setLevel(logging.INFO)
    try:
        return args.run(args)
    except (OpenVMRError, OSError) as error:
        notices.handle(logging.makeLogRecord({"msg": f"openvmr: {error}"}))
        return ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:  # Python's own status for a crash, 1, would read as "not there".
        logger.exception("openvmr: internal error")
        return ERROR
    finally:
        logger.removeHandler(notices)
