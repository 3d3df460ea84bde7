"""Read and write annotations, feature stores, predictions and checkpoints."""
