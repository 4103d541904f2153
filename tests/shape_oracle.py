"""Each shape's overlaps as a table in float64, the obvious way. It shares no code with fastnms."""

import numpy as np
import shapely

from tests import oracle


def _ratios(shared, sizes, other_sizes, metric):
    a, b = sizes[:, None], other_sizes[None]
    whole = np.minimum(a, b) if metric == "ios" else a + b - shared
    return np.divide(shared, whole, out=np.zeros(shared.shape), where=shared > 0)


def masks(first, second, metric="iou"):
    a, b = ((stack != 0).reshape(len(stack), -1).astype(np.float64) for stack in (first, second))
    return _ratios(a @ b.T, a.sum(axis=1), b.sum(axis=1), metric)


def boxes(first, second, metric="iou"):
    """In any number of dimensions: a low corner, and then a high one."""
    (low, high), (other_low, other_high) = (np.hsplit(np.float64(a), 2) for a in (first, second))

    def size(low, high):
        return np.maximum(high - low, 0).prod(axis=-1)

    shared = size(np.maximum(low[:, None], other_low), np.minimum(high[:, None], other_high))
    return _ratios(shared, size(low, high), size(other_low, other_high), metric)


def even_odd(corners):
    """The cells between a polygon's edges from which a ray crosses an odd number of them."""
    polygon = shapely.Polygon(corners)
    if polygon.is_valid:
        return polygon
    lines = shapely.union_all(polygon.exterior, grid_size=1e-11)
    (x0, y0), (x1, y1), inside = corners.T, np.roll(corners, 1, axis=0).T, []
    for cell in shapely.get_parts(shapely.polygonize(shapely.get_parts(lines))):
        x, y = cell.point_on_surface().coords[0]
        is_ahead = ((x0 - x) * (y1 - y) > (x1 - x) * (y0 - y)) == (y1 > y0)
        if (is_ahead & ((y0 > y) != (y1 > y))).sum() % 2:
            inside.append(cell)
    return shapely.union_all(inside, grid_size=1e-11) if inside else shapely.Polygon()


def polygons(first, second, metric="iou"):
    origin = np.float64(first[0, 0])
    a, b = (np.array([*map(even_odd, np.float64(rows) - origin)]) for rows in (first, second))
    # A fixed grid keeps GEOS robust where edges nearly coincide.
    shared = shapely.area(shapely.intersection(a[:, None], b, grid_size=1e-11))
    return _ratios(shared, shapely.area(a), shapely.area(b), metric)


def corners(rotated, origin=0):
    """Of cxcywha boxes, as seen from `origin`."""
    x, y, width, height, angle = np.float64(rotated).T[..., None]
    points = (width * [-1, 1, 1, -1] + 1j * height * [-1, -1, 1, 1]) / 2 * np.exp(1j * angle)
    points += x + 1j * y - origin
    return np.stack([points.real, points.imag], axis=-1)


def rotated(first, second, metric="iou"):
    origin = complex(*first[0, :2])
    return polygons(corners(first, origin), corners(second, origin), metric)


def probiou(first, second):
    """1 minus the Hellinger distance of the Gaussians that have the boxes' moments."""

    def moments(boxes):
        x, y, width, height, angle = np.float64(boxes).T
        axes = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        axes = (axes * [width, height]).transpose(2, 0, 1)
        return np.column_stack([x, y]), axes @ axes.transpose(0, 2, 1) / 12

    (mean, spread), (other_mean, other_spread) = moments(first), moments(second)
    apart, middle = mean[:, None] - other_mean, (spread[:, None] + other_spread) / 2
    distance = np.einsum("abi,abij,abj->ab", apart, np.linalg.inv(middle), apart) / 8
    both = np.outer(np.linalg.det(spread), np.linalg.det(other_spread))
    distance += np.log(np.linalg.det(middle) / np.sqrt(both)) / 2
    return 1 - np.sqrt(np.maximum(1 - np.exp(-distance), 0))


def by_function(function, first, second):
    return np.array([[function(a, b) for b in second] for a in first], np.float64)


def fast_nms(table, scores, iou_threshold, labels=None, score_threshold=None, max_output=None):
    """A row stays unless any better one with its label overlaps it, whatever became of that."""
    problem = oracle.Problem(np.zeros_like(scores), scores, labels, table=table)
    order = problem.ranked(score_threshold)
    stays = np.ones(len(order), bool)
    for i, row in enumerate(order):
        stays[i + 1 :] &= problem.overlaps(row, order[i + 1 :]) <= problem.real(iou_threshold)
    return order[stays][:max_output]
