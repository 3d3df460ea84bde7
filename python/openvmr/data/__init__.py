"""Datasets, batches, and the one conversion between seconds and feature rows."""
