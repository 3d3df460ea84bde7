"""Feature stores, text features and word vectors."""
