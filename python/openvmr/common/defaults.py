"""Defaults that the command line shows in its help, and so must be importable without torch."""

from pathlib import Path

SAMPLE = Path(__file__).parents[1] / "assets" / "sample.mp4"
DEFAULT_ENCODER = "google/siglip2-base-patch16-224"
LOOK_MODEL = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
SPEECH_MODEL = "openai/whisper-base"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_STRIDE = 2.0  # Seconds of video per embedded frame.
DEFAULT_TOP = 5
DEFAULT_THRESHOLD = 0.5
DEFAULT_PORT = 8765
