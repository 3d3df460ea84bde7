"""Accuracy and speed of open-set action localisation."""
