"""From data to binary problems and back: distinct rows, class pairs, folds and calibration."""
