"""One trace as a page that needs nothing else: for ``trace --html``, and for notebooks."""

from __future__ import annotations

import base64
import hashlib
import html
import json

from ...redaction.credentials import printable
from ..queries.tree import Trace
from ..wording import counted
from . import assets
from .shapes import trace_facts, waterfall_rows

# Nothing loads or runs unless a later rule allows it, and no script can turn text into markup.
BASE_POLICY = "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"

_encode = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<main><noscript>The waterfall needs JavaScript.</noscript></main>
<script type="application/json" id="trace">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def trace_page(trace: Trace) -> str:
    """The waterfall as one HTML file."""
    style = "".join(map(assets.read, ("base.css", "waterfall.css", "detail.css", "chat.css")))
    script = assets.joined_modules("page.js")
    return _PAGE.format(
        policy=f"{BASE_POLICY}; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}",
        title=_caption(trace),
        style=style,
        # With no "<" in it, no name or attribute can end the element that carries it.
        data=_as_json(trace).replace("<", "\\u003c"),
        script=script,
    )


def notebook_html(trace: Trace) -> str:
    """The same page in a sandboxed frame. A viewer that strips frames still shows the caption."""
    caption = _caption(trace)
    return (
        f'<iframe title="{caption}" sandbox="allow-scripts" style="width: 100%; height: 600px; border: 0" '
        f'srcdoc="{html.escape(trace_page(trace))}"></iframe><div><small>{caption}</small></div>'
    )


def _as_json(trace: Trace) -> str:
    """A row at a time: the garbage collector would walk a long trace's rows again and again."""
    rows = ",".join(map(_encode, waterfall_rows(trace)))
    return f'{_encode(trace_facts(trace))[:-1]},"spans":[{rows}]}}'


def _caption(trace: Trace) -> str:
    return html.escape(
        f"{printable(trace.name)}: {counted(len(trace.spans), 'span')}, trace {trace.trace_id}"
    )


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
