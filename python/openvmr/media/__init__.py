"""Decoding video, the pretrained encoders, and the index of frame embeddings."""
