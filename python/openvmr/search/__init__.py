"""Answer a sentence over indexed videos, with the untrained scorer or a trained model."""
