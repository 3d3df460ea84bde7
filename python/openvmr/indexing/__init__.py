"""A video's named tracks: build them, resume, cache them and keep them fresh."""
