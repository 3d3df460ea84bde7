"""List, decode, sample and cut video files. Nothing here knows a model."""
