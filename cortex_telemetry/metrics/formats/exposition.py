"""Write families in the Prometheus text formats, in OpenMetrics or in protobuf.

As text, ``templates`` writes our tables of numbers, and ``samples`` everything else.
"""

from __future__ import annotations

from typing import Any

from ... import health
from ...text import encodable
from ..custom import Metric, metric_of
from ..model import Shape, Table, family_of, names_of
from ..registry import REGISTRY, read
from .escaping import ALLOW_UTF8, SCHEMES, UNDERSCORES, VALUES, escaped_name, is_legacy
from .family_text import FamilyText, Format
from .samples import write_samples
from .templates import Template, fits_template

CONTENT_TYPE_PLAIN_0_0_4 = "text/plain; version=0.0.4; charset=utf-8"
CONTENT_TYPE_PLAIN_1_0_0 = CONTENT_TYPE_LATEST = "text/plain; version=1.0.0; charset=utf-8"
CONTENT_TYPE_OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"
CONTENT_TYPE_PROTOBUF = (
    "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
)


def generate_latest(
    registry: Any = REGISTRY, escaping: str = UNDERSCORES, *, openmetrics: bool = False
) -> bytes:
    """The families of a registry, or of any collector, in the text format or in OpenMetrics."""
    return b"".join(render(registry, Format(openmetrics, escaping)))


def render(collector: Any, style: Format, strict: bool = False) -> list[bytes]:
    """A scrape, in pieces that each took a short time to make.

    A family that cannot be written is left out. If ``strict``, its error is raised, with the family added.
    """
    if style.escaping not in SCHEMES:
        raise ValueError(f"Unknown escaping {style.escaping!r}. Use one of {', '.join(SCHEMES)}.")
    readings = _without_repeats(read(collector))
    # The names in use. They are listed only if some name needs escaping.
    taken: set[str] = set()
    pieces: list[bytes] = []
    for reading in readings:
        try:
            template = type(reading) is Table and reading.shape.cache.get(style)
            if template and (template.always_fits or fits_template(reading, style)):
                pieces += template.fill(reading)
            else:
                pieces += _write(reading, style, readings, taken)
        except Exception as error:
            if strict:
                error.args += (reading,)
                raise
            detail = f"Family {family_of(reading).name!r} cannot be written, so it was left out: {error!r}"
            health.fail("collector", "bad_family", detail)
    return [*pieces, b"# EOF\n"] if style.openmetrics else pieces


def _write(reading: Any, style: Format, readings: list[Any], taken: set[str]) -> list[bytes]:
    family, scheme = family_of(reading), style.escaping
    is_plain = scheme == ALLOW_UTF8 or is_legacy(family.name, family.type == "stateset")
    if not is_plain:
        if not taken:
            taken.update(name for each in readings for name in names_of(family_of(each)))
        scheme = _scheme_for(family, scheme, taken)
    family_text = FamilyText(family, style, scheme)
    if style.protobuf:
        from .protobuf import write_protobuf

        return write_protobuf(reading, family_text)
    if type(reading) is not Table or not fits_template(reading, style):
        metric = metric_of(reading) if type(reading) is Table else reading
        return [encodable(write_samples(metric, family_text)).encode()]
    # The spelling of an escaped name depends on the other families, so it is decided at each scrape.
    variant = style if is_plain else (style, scheme)
    template: Template = family.cache.get(variant) or family.cache.setdefault(variant, Template(family_text))
    return template.fill(reading)


def _without_repeats(readings: list[Any]) -> list[Any]:
    """A family may be written only once, but custom collectors can yield one in parts, or clash."""
    if set(map(type, readings)) <= {Table}:
        return readings
    kept: dict[str, Any] = {}
    taken: set[str] = set()
    for reading in readings:
        family = family_of(reading)
        first = kept.get(family.name)
        if hasattr(first, "samples") and hasattr(reading, "samples") and first.type == family.type:  # type: ignore[union-attr]
            whole = kept[family.name] = Metric(family.name, family.documentation, family.type, family.unit)
            whole.samples = [*first.samples, *reading.samples]  # type: ignore[union-attr]
        elif taken.isdisjoint(names_of(family)):
            kept[family.name] = reading
            taken.update(names_of(family))
        else:
            detail = f"Two collectors use the name {family.name!r}, so the second is left out. Rename one."
            health.fail("collector", "name_clash", detail)
    return list(kept.values())


def _scheme_for(family: Any, scheme: str, taken: set[str]) -> str:
    """``scheme``, unless it would spell this family's name like another's."""
    escaped = escaped_name(family.name, scheme, family.type == "stateset")
    names = names_of(Shape(escaped, "", family.type))
    if not taken.isdisjoint(names) or (family.type == "stateset" and escaped.startswith("__")):
        return VALUES
    taken.update(names)
    return scheme
