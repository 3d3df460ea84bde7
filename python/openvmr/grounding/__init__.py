"""The trained model: its networks, its judgement of presence, and its training."""
