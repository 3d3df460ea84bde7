"""The trained model and the untrained scorer: tensors in, tensors out."""
