"""List or clear the indexes of the videos searched so far."""

import argparse

from openvmr.common.display import clock, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=["list", "clear"],
        default="list",
        help="`clear` deletes every index; it keeps calibrations and downloaded models (default: list)",
    )


def run(args: argparse.Namespace) -> int:
    from openvmr.indexing import cache

    if args.action == "clear":
        print(f"Freed {cache.clear_index() / 1e6:.1f} MB in {cache.cache_folder()}")
        return 0
    entries = cache.list_entries()
    for about, size in entries:
        made_with = f"{about.encoder}, every {about.stride:g} s"
        print(f"{clock(about.duration):>9} {size / 1e6:7.2f} MB  {printable(about.video)}  ({made_with})")
    print(f"{len(entries)} indexed, {sum(size for _, size in entries) / 1e6:.1f} MB in {cache.cache_folder()}")
    return 0
