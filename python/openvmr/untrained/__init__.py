"""Search without training: grow windows from the frames that match a sentence best, then weigh each window."""
