"""Which pixels of a radiograph can show anatomy at all. Their edges would otherwise pass for the sharpest bones."""

from functools import cache

import numpy as np
import shapely
import torch
from scipy import ndimage
from torch import Tensor

from igrt_engine.geometry import Array
from igrt_engine.imaging.filters import rebin
from igrt_engine.imaging.similarity import band_pass

_PENUMBRA = 5  # pixels on either side of a blade's edge, in an image of 256
_MOST_DETAIL_BEYOND = 2.0  # times that within; the logarithm of faint scatter is noisy
_MARGIN = 3  # pixels that are given up inside an outline, likewise
# The search for an outline works on an image of this size, along spokes from a point in the field.
OUTLINE_PIXELS, _SPOKES = 128, 120
_EDGE_PIXELS = 2  # on either side of the edge
_LASTING_PIXELS = 9
_LEAST_STEP = 0.04  # of the image's range
_LEAST_OUTLINE, _LEAST_CONVEX = 0.3, 0.85  # shares: of spokes that find an edge, and of those on the convex hull
_MOST_RISE_WITHIN = 0.12  # as a share of the step; blades have none, and a ball of gas has 0.7
_WIDEST_GAP_DEG = 150.0  # a diaphragm is a sharp step as well, but only on one side of the image
_LEAST_STEP_PER_DETAIL = 28.0  # outlines in anatomy reached 20, and collimators had at least 60
_SMALLEST_FIELD = 0.02  # of the panel


def unclipped(line_integrals: Tensor) -> Tensor:
    """0 where a large region holds exactly the brightest or darkest value: saturation, or a digital shutter. Else 1.

    Masks of whole panels are made of signs, since a CPU compares and selects several times more slowly.
    """
    masks = []
    for unlike in (line_integrals - line_integrals.amin()).sign(), (line_integrals.amax() - line_integrals).sign():
        share = 1 - unlike[::4, ::4].mean()
        harmless = (share <= 0.005) | (share >= 0.95)  # a wholly flat image is left to be refused as blank
        masks.append(torch.maximum(unlike, harmless.float()))
    return masks[0] * masks[1]


def without_leap_to_zero(line_integrals: Tensor) -> Tensor:
    """The logarithm leaps from one count to none. Such pixels get the darkest of the other values."""
    others = torch.lerp(line_integrals.amin(), line_integrals, (line_integrals.amax() - line_integrals).sign())
    return torch.minimum(line_integrals, others.amax())


def within_blades(images: Tensor) -> Tensor:
    """0 behind collimator blades that lie along the edges of square [view, n, n] images of unit variance. Else 1.

    A blade is a sharp, straight step, beyond which there is only scatter: nothing bright, and nothing much darker
    anywhere in the image. A couch rail or a skin line has anatomy there.
    """
    size, edge = images.shape[-1], _PENUMBRA
    across, down = rebin(images, (32, size)), rebin(images, (size, 32)).mT
    sides = torch.stack([across, across.flip(2), down, down.flip(2)])  # each has its blade at column 0
    level, index = sides.mean(2), torch.arange(size, device=images.device)
    dark, inner = level[..., : -2 * edge], level[..., 2 * edge :]
    brightest = sides.amin(2).cummin(2).values[..., : -2 * edge]
    step = dark - inner
    blade = (brightest > inner + 0.6 * step) & (dark > across.amax((1, 2))[:, None] - 0.6 * step)
    # A straight skin line is such a step too, but then the detail lies on its dark side, and only air on the other.
    detail = rebin(sides, (32, 32)).diff(dim=2).abs().mean(2).repeat_interleave(size // 32, 2).cumsum(2)
    beyond, within = detail / (index + 1), (detail[..., -1:] - detail) / (size - index)
    blade = blade & (beyond[..., : -2 * edge] < _MOST_DETAIL_BEYOND * within[..., 2 * edge :])
    height, start = (step * blade)[..., : size * 2 // 3].max(2, keepdim=True)
    left, right, top, bottom = ((index >= start + 2 * edge) | (height < 0.3)).float()
    return (top * bottom.flip(1))[..., None] * (left * right.flip(1))[:, None]


def within_outlines(thumbnail: Array, size: int, stated_px: Array | None) -> Array | None:
    """[size, size]: True in the field that the header's jaws state, and in one that the image shows. Or neither is."""
    fields = None if stated_px is None else shapely.Polygon(stated_px), outline_of_field(thumbnail, size)
    masks = [_pixels_in(field, _MARGIN, size) for field in fields if field is not None]
    return np.logical_and.reduce(masks) if masks else None


def _pixels_in(field: shapely.Geometry, margin: float, size: int) -> Array:
    """Those more than `margin` inside. Each row is filled between its crossings of that line (the even-odd rule)."""
    turns = np.zeros((size, size + 1), bool)
    for ring in shapely.get_rings(shapely.get_parts(field.buffer(-margin - 1e-6))):
        columns, rows = shapely.get_coordinates(ring).T
        row, side = np.nonzero(np.diff(rows > np.arange(size)[:, None]))
        column = columns[side] + (row - rows[side]) * np.diff(columns)[side] / np.diff(rows)[side]
        np.logical_xor.at(turns, (row, np.ceil(column).clip(0, size).astype(int)), True)
    return np.logical_xor.accumulate(turns[:, :size], 1)


def outline_of_field(values: Array, size: int) -> shapely.Geometry | None:
    """In (column, row), a convex field of any shape or turn, or None where no collimator shows.

    `values` has OUTLINE_PIXELS a side and unit variance, and the outline is for an image of `size` pixels.
    Along each spoke the edge is the largest sharp step to darkness that lasts; the scatter beyond may fade as it likes.
    The outline is believed if those steps lie on one convex line round the field, and dwarf the anatomy in it.
    """
    brightest, darkest = _quantiles(values[::2, ::2], 0.01, 0.99)
    if not darkest > brightest:
        return None
    # Air beside the patient may be bright behind a blade too, so the spokes start from the bright part of the middle.
    radii, middling = np.arange(OUTLINE_PIXELS), np.hanning(OUTLINE_PIXELS) ** 2
    brightness = np.maximum(darkest - values, 1e-6) ** 2
    marginals = np.stack([middling @ brightness, brightness @ middling]) * middling
    centre = marginals @ radii / marginals.sum(1)
    profiles = ndimage.map_coordinates(values, centre[::-1, None, None] + _spoke_offsets(), order=1, cval=np.inf)
    beyond = _least_ahead(profiles)[2 * _EDGE_PIXELS :]
    steps = np.subtract(beyond, profiles[: -2 * _EDGE_PIXELS], out=np.zeros_like(beyond), where=beyond < np.inf)
    heights = steps.max(0)
    blocked = heights > max(_LEAST_STEP * (darkest - brightest), 0.3 * _quantiles(heights, 0.75)[0])
    reach = np.where(blocked, steps.argmax(0) + _EDGE_PIXELS, len(radii))
    neighbours = np.sort(reach.take(np.arange(_SPOKES)[:, None] + np.arange(-3, 4), mode="wrap"))
    number = np.flatnonzero(blocked & (abs(reach - neighbours[:, 3]) <= 2 * _EDGE_PIXELS))
    gaps_deg = np.diff(number, append=number[:1] + _SPOKES) * (360 / _SPOKES)
    if len(number) < _LEAST_OUTLINE * _SPOKES or gaps_deg.max() > _WIDEST_GAP_DEG:
        return None
    # A blade's step is over at once. That of a bubble of gas goes on rising toward its middle.
    rim, deeper = (profiles[(reach[number] - each * _EDGE_PIXELS).clip(0), number] for each in (1, 3))
    if not _quantiles((rim - deeper) / heights[number], 0.5)[0] < _MOST_RISE_WITHIN:
        return None
    edges = shapely.points(centre + _spoke_offsets()[::-1, reach[number], number].T)
    field = shapely.multipoints(edges).convex_hull
    if not np.mean(shapely.distance(edges, field.boundary) <= _EDGE_PIXELS) >= _LEAST_CONVEX:
        return None
    if not _quantiles(heights[number], 0.5)[0] > _LEAST_STEP_PER_DETAIL * _detail_within(values, field):
        return None
    return shapely.transform(field, lambda corners: (corners + 0.5) * (size / OUTLINE_PIXELS) - 0.5)


@cache
def _spoke_offsets() -> Array:
    """[row or column, radius, spoke], from their centre."""
    angles = np.arange(_SPOKES) * (2 * np.pi / _SPOKES)
    return np.stack([np.sin(angles), np.cos(angles)])[:, None] * np.arange(OUTLINE_PIXELS)[:, None]


def _least_ahead(profiles: Array) -> Array:
    """At each radius, the least value of the next `_LASTING_PIXELS`."""
    least = profiles.copy()
    for ahead in range(1, _LASTING_PIXELS):
        np.minimum(least[:-ahead], profiles[ahead:], out=least[:-ahead])
    return least


def _detail_within(image: Array, field: shapely.Geometry) -> float:
    inside = _pixels_in(field, _EDGE_PIXELS, len(image))
    if inside.mean() < _SMALLEST_FIELD:
        return np.inf
    detail = band_pass(torch.from_numpy(image), torch.from_numpy(inside).float(), (1, 2.5))
    return _quantiles(abs(detail.numpy()[inside]), 0.5)[0]


def _quantiles(values: Array, *shares: float) -> list[float]:
    """As `np.quantile`, in a tenth of its time for so few values."""
    ordered = np.sort(values, None)
    return np.interp(np.multiply(shares, len(ordered) - 1), np.arange(len(ordered)), ordered).tolist()
