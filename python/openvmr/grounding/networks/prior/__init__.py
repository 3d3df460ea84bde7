"""The untrained search as saved paired networks know it: they correct its answers, so those must never change."""
