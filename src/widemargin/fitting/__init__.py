"""From data to problems and back to a model: distinct rows, the plan, class pairs and calibration."""
