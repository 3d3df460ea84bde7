"""Find the moment that a sentence describes in a video, or learn that it is not there."""

from openvmr.errors import OpenVMRError

__all__ = ["OpenVMRError"]
