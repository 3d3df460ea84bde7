"""Metrics, baselines and plots over predictions. Nothing here needs a model."""
