"""Defaults that the command line shows in its help, and so must be importable without torch."""

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"
DEFAULT_STRIDE = 2.0  # Seconds of video per embedded frame.
DEFAULT_TOP = 5
DEFAULT_THRESHOLD = 0.5
DEFAULT_PORT = 8765
