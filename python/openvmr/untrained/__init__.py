"""Search without training: locate windows by their match against their own scene, then weigh each window."""
