"""Find a sentence in what was said, by its wording and by its meaning."""
