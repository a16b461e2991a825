"""What the command says about a model: its `description`, its `evaluation` and `metrics` on a file, and a `page`."""
