"""Settings: one typed model, its presets and its loader."""
