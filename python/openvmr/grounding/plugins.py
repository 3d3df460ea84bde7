"""Importing a network that the user names. Nothing that a model's folder says ever comes here."""

import importlib
import sys
from pathlib import Path

from openvmr.common.errors import OpenVMRError
from openvmr.grounding.recipes import register_network


def import_network(target: str) -> str:
    """Register `[NAME=]MODULE:CLASS` or `[NAME=]FILE.py:CLASS`. Returns NAME, which by default is the class's."""
    name, equals, rest = target.partition("=")
    if not equals or not name.replace("-", "_").isidentifier():
        name, rest = "", target
    source, _, attribute = rest.rpartition(":")
    file = Path(source).expanduser().resolve() if source.endswith(".py") else None
    dotted = file.stem if file else source
    if not attribute.isidentifier() or not all(dotted.split(".")) or (file and "." in dotted):
        raise OpenVMRError(f"A network is written FILE.py:CLASS or MODULE:CLASS, not {target!r}.")
    if file:
        if not file.is_file():
            raise OpenVMRError(f"There is no file {source}.")
        sys.path.append(str(file.parent))  # Last, so that it finds the files beside it, and they hide no library.
        importlib.invalidate_caches()
    try:
        module = importlib.import_module(dotted)
    except (ImportError, SyntaxError) as error:
        raise OpenVMRError(f"The network {rest} cannot be imported: {error}.") from None
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise OpenVMRError(f"{source} has the name of another module, {module.__name__}. Rename the file.")
    if not hasattr(module, attribute):
        raise OpenVMRError(f"{source} has no class {attribute}.")
    register_network(name or attribute, getattr(module, attribute))
    return name or attribute
