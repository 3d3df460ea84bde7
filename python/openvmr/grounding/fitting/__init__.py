"""Train a grounding model."""
