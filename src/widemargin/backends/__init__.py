"""Where kernel values are computed. All back ends take the same formula, and know nothing of learning."""
