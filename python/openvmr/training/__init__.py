"""Recipes, losses, the training loop and calibration."""
