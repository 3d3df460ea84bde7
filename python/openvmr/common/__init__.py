"""What every other folder may use: errors, defaults, files, settings, devices, ids and timelines."""
