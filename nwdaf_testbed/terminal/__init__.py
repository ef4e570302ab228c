"""What a run prints."""


def printable(text: str) -> str:
    """Text from a peer or a file must not carry terminal escape sequences."""
    return "".join(char if char.isprintable() else "?" for char in text)
