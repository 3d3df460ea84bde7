"""Pretrained models that turn pictures and sentences into vectors."""
