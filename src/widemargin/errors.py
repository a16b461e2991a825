"""The exceptions that callers may want to catch by name."""


class NotSeparableError(ValueError):
    """A hard margin was asked for, but no boundary separates the classes."""
