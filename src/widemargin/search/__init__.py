"""Cross-validated tuning that shares its work."""
