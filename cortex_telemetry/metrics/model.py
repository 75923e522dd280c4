"""A family's declaration (Shape), and its values at one moment (Table): the form that a scrape works on."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Key = tuple[str, ...]
    # Labels (or the number of a trace), the value, and the time.
    RawExemplar = tuple[Any, float, float]

MAX_SERIES = 10_000
OVERFLOW = "__overflow__"
# The types whose series only add up, across label values and across processes.
CUMULATIVE = ("counter", "histogram", "summary")
GAUGE_MODES = tuple(
    live + mode for mode in ("all", "min", "max", "sum", "mostrecent") for live in ("", "live")
)
# By type, the suffixes that a sample's name can add to its family's name.
SUFFIXES = {
    "counter": ("_total", "_created"),
    "gauge": (),
    "summary": ("_count", "_sum", "_created"),
    "histogram": ("_bucket", "_count", "_sum", "_created"),
    "gaugehistogram": ("_bucket", "_gcount", "_gsum"),
    "info": ("_info",),
    "stateset": (),
    "unknown": (),
}
# The text format has no such samples, so each becomes a gauge family of its own.
TEXT_GAUGES = ("_created", "_gcount", "_gsum")


def names_of(family: Any) -> list[str]:
    """Every name that a family, given as a Shape or a Metric, keeps other families from using."""
    return [family.name + suffix for suffix in ("", *SUFFIXES[family.type])]


def sample_names(family: Any) -> list[str]:
    """The names that a family's samples can have. A summary's quantiles have no suffix."""
    names = names_of(family)
    return names if family.type == "summary" else names[1:] or names


def family_of(reading: Any) -> Any:
    """The Shape of a Table, or a Metric itself. Both have the name, the type and the help."""
    return getattr(reading, "shape", reading)


class Shape:
    """A family without its values.

    ``layout`` is a histogram's finite bounds or an enum's states. ``mode`` says how processes merge.
    """

    def __init__(
        self,
        name: str,
        documentation: str,
        type: str,
        labelnames: tuple[str, ...] = (),
        unit: str = "",
        layout: tuple[Any, ...] = (),
        mode: str = "sum",
        max_series: float = MAX_SERIES,
        native: bool = False,
    ) -> None:
        self.name = name
        self.documentation = documentation
        self.type = type
        self.labelnames = labelnames
        self.unit = unit
        self.layout = layout
        self.mode = mode
        self.max_series = max_series
        self.native = native
        self.names = names_of(self)
        # Templates and masked names, which later scrapes and exports reuse.
        self.cache: dict[Any, Any] = {}

    def identity(self) -> tuple[Any, ...]:
        """Two declarations are of one metric if this is equal."""
        return self.name, self.type, self.labelnames, self.unit, self.layout, self.mode, self.native

    def empty_row(self) -> tuple[Any, ...]:
        """The row of a histogram or a summary that has no observation."""
        counts = (0,) * (len(self.layout) + 1)
        if not self.native:
            return (*counts, 0.0)
        from .native import NativeBuckets

        return (*counts, NativeBuckets(), 0.0)


class Table:
    """``rows[i]`` is the value of the series whose label values are ``keys[i]``.

    A row is a float for a counter or a gauge, the index of its state for an enum, and a dict for an
    info. For a histogram it is the cumulative count at each bound, the count, a native one's
    NativeBuckets, and the sum. A summary is a histogram with no bounds.
    """

    __slots__ = ("exemplars", "keys", "rows", "shape", "times", "timestamps")

    def __init__(self, shape: Shape, keys: list[Key], rows: list[Any]) -> None:
        self.shape = shape
        self.keys = keys
        self.rows = rows
        # By key, then by bucket. A counter has the one bucket 0.
        self.exemplars: dict[Key, dict[int, RawExemplar]] = {}
        # Beside rows: when each series began, or when a "mostrecent" gauge was last set.
        self.times: list[float] | None = None
        # By key, the times that a custom collector gave its samples.
        self.timestamps: dict[Key, float] = {}

    def select(self, indices: list[int]) -> Table:
        """A table of only these series."""
        table = Table(self.shape, [self.keys[i] for i in indices], [self.rows[i] for i in indices])
        table.exemplars = {key: self.exemplars[key] for key in table.keys if key in self.exemplars}
        table.times = self.times and [self.times[i] for i in indices]
        return table
