"""Search without training: grow windows from the frames that match a sentence best, then weigh each window."""

from openvmr.untrained.calibration import Calibration, find_calibration
from openvmr.untrained.matcher import Match, Matcher, load_matcher
from openvmr.untrained.reel import Reel

__all__ = ["Calibration", "Match", "Matcher", "Reel", "find_calibration", "load_matcher"]
