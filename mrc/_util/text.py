"""Text from a peer, a file or another process, made safe to show."""


def printable(text: str) -> str:
    """Control characters become their escapes, so that they cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
