"""Read the files under ``web/static/``, wherever the package lies: under another name, or in a zip."""

from __future__ import annotations

import pkgutil
import re

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

_LENS = __name__.rsplit(".", 2)[0]
_NAME = re.compile(rf"(?:[a-z]+/)?[a-z]+\.(?:{'|'.join(MEDIA_TYPES)})")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([a-z.]+)";', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def read(name: str) -> str:
    """The text of a static file. A name that is not one raises OSError."""
    data = _NAME.fullmatch(name) and pkgutil.get_data(_LENS, f"web/static/{name}")
    if not data:
        raise FileNotFoundError(name)
    # A checkout may have changed the line ends, and a browser hashes a script after changing them back.
    return data.decode().replace("\r\n", "\n")


def joined_modules(entry: str) -> str:
    """A JavaScript module and all that it imports, as one script. Their top-level names must differ."""
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        source = read(name)
        for imported in _IMPORT.findall(source):
            if imported not in sources:
                add(imported)
        sources[name] = _EXPORT.sub("", _IMPORT.sub("", source))

    add(entry)
    return "\n".join(sources.values())
