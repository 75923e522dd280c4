"""Results as the lines of a Markdown table."""

from benchmarks.harness import EMPTY, OURS

HEADINGS = ("path", "ours", "peer", "ratio", "floor", "goal", "missed", "against")


def line(cells):
    return f"| {' | '.join(cells)} |"


def heading(names):
    return f"{line(names)}\n{line(['---'] * len(names))}"


def figure(value, unit="s"):
    if value is None:
        return ""
    if unit == "s":
        units = (("s", 1), ("ms", 1e-3), ("µs", 1e-6))
        unit, size = next((each for each in units if abs(value) >= each[1]), ("ns", 1e-9))
        value /= size
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def times(ratio):
    return "" if ratio is None else f"{ratio:.2f}x" if ratio < 1 else f"{ratio:.1f}x"


def target(ratio):
    return f"{ratio:.3g}x" if ratio else ""


def cells(result):
    row, costs = result.row, result.costs
    notes = [result.peer or ("the limit" if row.limit else "")]
    notes += [f"{peer} {figure(costs[peer], row.unit)}" for peer in row.peers if peer != result.peer]
    if row.empty:
        notes.append(f"{times(costs[OURS] / costs[EMPTY])} {EMPTY}{', at its limit' * result.at_its_limit}")
    return (
        row.name,
        figure(costs[OURS], row.unit),
        figure(costs.get(result.peer, row.limit), row.unit),
        times(result.ratio),
        target(row.floor),
        target(row.goal),
        result.missed or "",
        "; ".join(notes),
    )
