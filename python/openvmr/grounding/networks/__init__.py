"""The networks that locate a sentence in a video."""
