"""What every layer needs, and that knows nothing of FHE: arrays, files, limits, progress bars and formatting."""
