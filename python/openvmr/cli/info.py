"""Show versions, devices, and which kernels are active."""

import argparse
import platform


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no options."""


def run(args: argparse.Namespace) -> int:
    from importlib.metadata import version

    import openvmr_ext

    facts = {"openvmr": version("openvmr"), "python": f"{platform.python_version()} on {platform.platform()}"}
    facts |= {package: version(package) for package in ("torch", "transformers", "av")}
    for name, fact in (facts | openvmr_ext.kernel_info()).items():
        print(f"{name:<13}{fact}")
    return 0
