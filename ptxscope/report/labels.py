"""Names the points of a scatter, without covering a point, a name or the frame."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.path import Path
from matplotlib.transforms import Bbox

# A name's distance from its point, in typographic points, and its angle. The nearest come first.
_BESIDE = [(6, 0), (6, 180)]  # any other gets a line to its point
_ANGLES = (0, 180, 30, 150, 330, 210, 90, 270, 60, 120, 300, 240)
_SPOTS = [*_BESIDE, *itertools.product((12, 18, 26, 36, 48, 62), _ANGLES)]
_MARK_RADIUS, _PADDING = 3, 1.5


class Point(NamedTuple):
    name: str
    x: float
    y: float
    low: float  # the ends of its bar
    high: float


def place(axes: Axes, points: Sequence[Point], most: int) -> None:
    """Names the first `most` points, each at the nearest free spot. The figure must be laid out."""
    pixels, to_display = axes.figure.dpi / 72, axes.transData.transform
    marks = [
        Bbox(to_display([(each.x, each.low), (each.x, each.high)])).padded(_MARK_RADIUS * pixels)
        for each in points
    ]
    boxes: list[Bbox] = []
    lines: list[Path] = []
    for point, own in zip(points[:most], marks, strict=False):
        at = point.x, point.y
        start, apart = to_display(at), [mark for mark in marks if not mark.overlaps(own)]
        label = axes.annotate(point.name, at, (0, 0), textcoords="offset points", fontsize=7.5)
        label.set_in_layout(False)
        for distance, angle in _SPOTS:
            dx, dy = (round(distance * f(math.radians(angle))) for f in (math.cos, math.sin))
            label.set_position((dx, dy))
            label.set_horizontalalignment("left" if dx > 0 else "right" if dx else "center")
            label.set_verticalalignment("center" if dx else "bottom" if dy > 0 else "top")
            box = label.get_window_extent().padded(_PADDING * pixels)
            line = Path([start, (start[0] + dx * pixels, start[1] + dy * pixels)])
            if (
                all(axes.bbox.contains(*corner) for corner in box.corners())
                and not box.count_overlaps([*boxes, *marks])
                and not any(each.intersects_bbox(box, filled=False) for each in lines)
                and not any(line.intersects_bbox(each, filled=False) for each in boxes + apart)
            ):
                boxes.append(box)
                if (distance, angle) not in _BESIDE:
                    lines.append(line)
                    ends = axes.transData.inverted().transform(line.vertices)
                    axes.plot(*ends.T, color="#999999", linewidth=0.5, scalex=False, scaley=False)
                break
        else:
            label.remove()
