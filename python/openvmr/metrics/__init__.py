"""Numbers and plots from predictions. Nothing here needs a model."""
