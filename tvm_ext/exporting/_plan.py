"""Placing storages so that two which are in use together never overlap.

`StaticPlanBlockMemory` hands whole storages on, and leaves placing them to an allocator.
"""

from collections.abc import Mapping

from ._values import Storage


def place(sizes: Mapping[Storage, int]) -> tuple[dict[Storage, int], int]:
    """Each one's offset, and the size of all. The largest go first, each as low as it fits."""
    offsets: dict[Storage, int] = {}
    for storage in sorted(sizes, key=lambda x: -sizes[x]):
        beside = [x for x in offsets if x.first <= storage.last and storage.first <= x.last]
        start = 0
        for other in sorted(beside, key=offsets.__getitem__):
            if start + sizes[storage] <= offsets[other]:
                break
            start = max(start, offsets[other] + sizes[other])
        offsets[storage] = start
    return offsets, max((offsets[x] + sizes[x] for x in sizes), default=0)
