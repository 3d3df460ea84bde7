"""The `openvmr` command.

Each public module of this package is the command of that name. Its docstring is the help, `add_arguments(parser)`
declares its options, and `run(args)` returns the exit status. Commands import the library inside `run`, so that
`--help` does not load torch.
"""

import argparse
import importlib
import logging
import pkgutil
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
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    logger, notices = logging.getLogger("openvmr"), logging.StreamHandler(sys.stderr)
    logger.addHandler(notices)
    logger.setLevel(logging.INFO)
    try:
        return args.run(args)
    except (OpenVMRError, OSError) as error:
        print(f"openvmr: {error}", file=sys.stderr)
        return ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:  # Python's own status for a crash, 1, would read as "not there".
        logger.exception("openvmr: internal error")
        return ERROR
    finally:
        logger.removeHandler(notices)
