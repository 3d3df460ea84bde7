"""Annotated moments and actions, in public layouts and in sheets."""
