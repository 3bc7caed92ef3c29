"""One sentence on whether a timing agrees with the static counts."""

from ptxscope.results import Speed
from ptxscope.support.words import plural

_LAUNCH_BOUND = 2  # a kernel under this many times an empty one is mostly overhead


def sentence(speed: Speed) -> str | None:
    if speed.verdict in ("not_measured", "invalid") or speed.delta_pct is None:
        return None
    count = int(speed.delta.get("sass_instructions", 0))
    direction = "more" if count > 0 else "fewer"
    static = (
        plural(abs(count), f"{direction} instruction") if count else "the same instruction count"
    )
    expected = "slower" if count > 0 else "faster" if count < 0 else "unchanged"
    if speed.verdict == "inconclusive":
        text = f"{static}; the timing neither confirms nor denies an effect"
    else:
        measured = f"{abs(speed.delta_pct):.1f}% {speed.verdict}"
        if speed.verdict == "unchanged":
            measured = f"unchanged within {speed.margin_pct:g}%"
        text = f"{static}, {'and' if speed.verdict == expected else 'but'} {measured}"
    if speed.verdict not in (expected, "inconclusive") and speed.limit in ("memory", "launch"):
        text += f"; its bound is set by {speed.limit}, not by arithmetic"
    if speed.old and speed.empty_us and speed.old.median_us < _LAUNCH_BOUND * speed.empty_us:
        text += f"; it is mostly launch overhead (an empty kernel takes {speed.empty_us:.1f} µs)"
    return text
