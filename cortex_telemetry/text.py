"""Small conversions of text. This imports nothing, so the first metric and the first span can use it."""


def encodable(text: str) -> str:
    """``text`` with U+FFFD for each lone surrogate, which UTF-8 cannot carry."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))
