"""`python -m openvmr`, which `torchrun -m openvmr` needs."""

import sys

from openvmr.cli import run

sys.exit(run())
