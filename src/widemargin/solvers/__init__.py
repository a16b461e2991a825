"""The optimisers, and the problems that they solve."""
