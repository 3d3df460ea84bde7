"""Fit the untrained search to an encoder."""
