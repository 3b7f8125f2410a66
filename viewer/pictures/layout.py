"""Where boxes go: a row and an x for each, and for a link an x in each row that it passes.

Heights are left to the page, which so can open a segment in place with no new layout. Graphviz takes far
more than linear time, so it gets bands of rows, each of which starts on the last row of the one before. A
band ends at a row of one cell, where a cut loses nothing, or when it is full. Repeated blocks are laid out
once. What is too wide or past the budget goes under the mean of its parents. So the whole is near linear.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from partita.viewer.pictures import graphviz

_GAP = 24
_BAND_CELLS = 160
_WIDEST_ROW = 60
_GRAPHVIZ_CELLS = 8_000
_WAYPOINTS = 20_000
_POINTS_AN_INCH = 72


@dataclass(frozen=True)
class Arrangement:
    rows: list[int]
    xs: list[int]
    routes: list[list[int] | None]
    """None for the longest links of a graph that has too many to route."""


class Arranger:
    """Lays out the diagrams of one picture, which share a budget."""

    def __init__(self) -> None:
        self._known: dict[str, list[float]] = {}
        self._cells_left, self._waypoints_left = _GRAPHVIZ_CELLS, _WAYPOINTS

    def arrange(self, box_widths: Sequence[int], links: Sequence[tuple[int, int]]) -> Arrangement:
        """Each link goes from a lower index to a higher one."""
        row_of, widths = _rows(len(box_widths), links), list(box_widths)
        parents: list[list[int]] = [[] for _ in widths]
        routes: list[range | None] = [None] * len(links)
        for index in sorted(range(len(links)), key=lambda i: row_of[links[i][1]] - row_of[links[i][0]]):
            source, target = links[index]
            passed = range(row_of[source] + 1, row_of[target])
            if len(passed) > self._waypoints_left:
                break
            self._waypoints_left -= len(passed)
            route = routes[index] = range(len(widths), len(widths) + len(passed))
            row_of += passed
            widths += [0] * len(passed)
            parents += [[] for _ in passed]
            for upper, lower in pairwise([source, *route, target]):
                parents[lower].append(upper)
        rows: list[list[int]] = [[] for _ in range(max(row_of, default=0) + 1)]
        for cell, row in enumerate(row_of):
            rows[row].append(cell)
        xs = [0.0] * len(widths)
        for number, band in enumerate(_bands(rows)):
            self._place(band, widths, parents, xs, is_first=number == 0)
        return Arrangement(
            row_of[: len(box_widths)],
            [round(x) for x in xs[: len(box_widths)]],
            [None if route is None else [round(xs[cell]) for cell in route] for route in routes],
        )

    def _place(
        self,
        band: list[list[int]],
        widths: list[int],
        parents: list[list[int]],
        xs: list[float],
        *,
        is_first: bool,
    ) -> None:
        found = self._by_graphviz(band, widths, parents) if 1 < max(map(len, band)) <= _WIDEST_ROW else None
        shift = fmean(xs[cell] - found[cell] for cell in band[0]) if found and band[0] else 0.0
        for row in band if is_first else band[1:]:
            for cell in row:
                xs[cell] = found[cell] + shift if found else fmean([xs[x] for x in parents[cell]] or [0.0])
            _spread(row, widths, xs)
        forks, joins = band[0], band[-1]
        if len(forks) == len(joins) == 1 and len(parents[joins[0]]) > 1:  # or block after block drifts aside
            xs[joins[0]] = xs[forks[0]]

    def _by_graphviz(
        self, band: list[list[int]], widths: list[int], parents: list[list[int]]
    ) -> dict[int, float] | None:
        numbers = {cell: number for number, cell in enumerate(cell for row in band for cell in row)}
        lines = [f"{number} [width={widths[cell] / _POINTS_AN_INCH:.3f}]" for cell, number in numbers.items()]
        lines += [  # heavy links stay straight
            f"{numbers[parent]} -> {number} [weight={3 if bool(widths[parent]) == bool(widths[cell]) else 1}]"
            for cell, number in numbers.items()
            for parent in parents[cell]
            if parent in numbers
        ]
        source = (
            f"digraph {{ splines=none nodesep={_GAP / _POINTS_AN_INCH:.3f} nslimit=4 mclimit=0.5 "
            f'node [shape=box label="" fixedsize=true] {"; ".join(lines)} }}'
        )
        if source not in self._known:
            if self._cells_left < len(numbers) or len(lines) > 4 * _BAND_CELLS:
                return None
            self._cells_left -= len(numbers)
            fields = (line.split() for line in graphviz.render(source, "plain").splitlines())
            self._known[source] = [float(x[2]) * _POINTS_AN_INCH for x in fields if x[0] == b"node"]
        return dict(zip(numbers, self._known[source], strict=True))


def _rows(count: int, links: Sequence[tuple[int, int]]) -> list[int]:
    """Each box as high as can be, except that what hangs from a source alone sinks to its first reader."""
    rows, sources, targets = [0] * count, [0] * count, [list[int]() for _ in range(count)]
    hangs = [True] * count
    for source, target in sorted(links):
        rows[target] = max(rows[target], rows[source] + 1)
        targets[source].append(target)
        sources[target] += 1
        hangs[target] = sources[target] == 1 and hangs[source]
    for box in reversed(range(count)):
        if hangs[box] and targets[box]:
            rows[box] = min(rows[target] for target in targets[box]) - 1
    return rows


def _bands(rows: list[list[int]]) -> Iterator[list[list[int]]]:
    start, cells = 0, 0
    for end, row in enumerate(rows):
        cells += len(row)
        if end == len(rows) - 1 or (end > start and (len(row) == 1 or cells >= _BAND_CELLS)):
            yield rows[start : end + 1]
            start, cells = end, len(row)


def _spread(row: list[int], widths: list[int], xs: list[float]) -> None:
    """Push a row's cells apart until none overlap, and keep its centre."""
    if len(row) > 1:
        row.sort(key=xs.__getitem__)
        total = sum(xs[cell] for cell in row)
        for left, right in pairwise(row):
            xs[right] = max(xs[right], xs[left] + (widths[left] + widths[right]) / 2 + _GAP)
        drift = (sum(xs[cell] for cell in row) - total) / len(row)
        for cell in row:
            xs[cell] -= drift
