"""`python -m openvmr`, which `torchrun -m openvmr` needs."""

import sys

from openvmr.cli import main

sys.exit(main())
