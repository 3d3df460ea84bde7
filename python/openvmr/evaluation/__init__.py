"""Predict for annotated data, and score the predictions."""
