"""Ratios of counts, which can be compared between launches of different sizes."""

from collections.abc import Mapping

RATIOS = {
    "sectors_per_load": ("global_load_sectors", "global_load_requests"),
    "sectors_per_store": ("global_store_sectors", "global_store_requests"),
    "sectors_per_ideal": ("global_sectors", "global_ideal_sectors"),
    "wavefronts_per_load": ("shared_load_wavefronts", "shared_load_requests"),
    "wavefronts_per_store": ("shared_store_wavefronts", "shared_store_requests"),
    "wavefronts_per_ideal": ("shared_wavefronts", "shared_ideal_wavefronts"),
}


def with_ratios(counts: Mapping[str, float]) -> dict[str, float]:
    known = ((name, a, b) for name, (a, b) in RATIOS.items() if a in counts and counts.get(b))
    return {**counts, **{name: round(counts[a] / counts[b], 2) for name, a, b in known}}
