"""The `openvmr` command. The library loads only when a command runs, so `--help` does not wait for torch."""

import argparse
import gc
import logging
import re
import sys
import threading
from collections.abc import Sequence

import openvmr
from openvmr.cli import actions, datasets, search  # noqa: F401  # Each adds its commands.
from openvmr.cli.options import COMMANDS
from openvmr.common.errors import OpenVMRError, out_of_memory

ERROR = 2
INTERRUPTED = 130
_START_UP = 2.0  # Seconds.


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="openvmr", description=openvmr.__doc__)
    groups = {"": parser.add_subparsers(required=True, metavar="COMMAND")}
    group = groups[""].add_parser("actions", help=actions.__doc__, description=actions.__doc__)
    groups["actions"] = group.add_subparsers(required=True, metavar="COMMAND")
    for words, (run, options) in sorted(COMMANDS.items()):
        (within, _, name), about = words.rpartition(" "), run.__doc__ or ""
        command = groups[within].add_parser(name, help=about.partition("\n")[0], description=about, allow_abbrev=False)
        for flag, how in options:
            command.add_argument(flag, **how)
        command.set_defaults(run=run, parser=command)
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


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Options may stand between the paths of `find` and its sentence, though argparse ends a list at the first one."""
    args, rest = build_parser().parse_known_args(argv)
    plain = rest.index("--") if "--" in rest else len(rest)
    if rest and (args.run is not search.find or any(re.fullmatch(r"-\S+", word) for word in rest[:plain])):
        args.parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if later := rest[:plain] + rest[plain + 1 :]:
        args.path, args.sentence = [*args.path, *filter(None, [args.sentence]), *later[:-1]], later[-1]
    return args


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    logger, notices = logging.getLogger("openvmr"), logging.StreamHandler(sys.stderr)
    notices.setFormatter(_Notices(args.parser))
    logger.addHandler(notices)
    logger.setLevel(logging.INFO)
    try:
        return args.run(args) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:  # Python's own status for a crash, 1, would read as "not there".
        if (cause := out_of_memory(error)) or isinstance(error, OpenVMRError | OSError):
            notices.handle(logging.makeLogRecord({"msg": f"openvmr: {cause or error}"}))
        else:
            logger.exception("openvmr: internal error")
        return ERROR
    finally:
        logger.removeHandler(notices)


def run() -> int:
    """`main` as a whole process.

    Importing torch makes a great many objects that live to the end. Searching them for garbage, while they load and
    again on exit, would be a third of a quick command's time.
    """
    gc.disable()
    timer = threading.Timer(_START_UP, gc.enable)
    timer.daemon = True
    timer.start()
    status = main()
    gc.freeze()
    return status
