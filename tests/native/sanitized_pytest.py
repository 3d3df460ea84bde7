"""pytest, with the module at $OPENVMR_SANITIZED in place of `openvmr_ext._C`. test_sanitizers.py runs this."""

import importlib.util
import os
import sys

import pytest
import torch  # noqa: F401  (before the module, so that both use torch's OpenMP runtime)

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("openvmr_ext._C", os.environ["OPENVMR_SANITIZED"])
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    sys.exit(pytest.main())
