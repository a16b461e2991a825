"""Labels and categories are kept as text. This is how a number becomes one."""

# A float holds any whole number of 15 digits. A longer one is a code, whose last digits it could lose.
EXACT_NUMBER_LIMIT = 1e15
UNSEEN = -1.0  # the code of a class or a category that training never saw


def label_text(label: object) -> str:
    """One spelling for each number, so that 1, 1.0 and +1 are the same label."""
    if isinstance(label, float):
        return repr(label + 0.0).removesuffix(".0")  # adding zero turns -0.0 into 0.0
    return str(label)
