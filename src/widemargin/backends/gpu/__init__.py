"""A GPU, reached through the array API."""
