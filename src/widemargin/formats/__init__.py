"""Files: data to read, and models to save and exchange."""
