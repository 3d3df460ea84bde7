"""Open-set action localisation after OpenTAL (Bao, Yu and Kong, CVPR 2022), and its baselines."""
