"""The functions on one image's boxes: greedy NMS, Soft-NMS, Matrix NMS and overlaps."""

# A `Quantized` tensor suits both overloads of a function, and rightly gets the first.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from numpy import ndarray

from fastnms.facade.options import make_options
from fastnms.facade.quantized import Quantized
from fastnms.facade.recording import is_recording, operators
from fastnms.facade.route import route
from fastnms.facade.tasks import ONE_IMAGE, ONE_IMAGE_WITH_IDXS, PAIR
from fastnms.facade.types import (
    ArrayLike,
    BatchedKeywords,
    BoxFormatName,
    DeviceName,
    Floats,
    Indices,
    MatrixKeywords,
    MetricChoice,
    NmsKeywords,
    OverlapKeywords,
    SoftKeywords,
    Tensor,
)
from fastnms.rules import Array, Results

if TYPE_CHECKING:
    from typing_extensions import Unpack


@overload
def nms(
    boxes: Tensor | Quantized[Tensor],
    scores: ArrayLike,
    iou_threshold: float = ...,
    **_: Unpack[NmsKeywords],
) -> Tensor: ...
@overload
def nms(
    boxes: ArrayLike, scores: ArrayLike, iou_threshold: float = ..., **_: Unpack[NmsKeywords]
) -> Indices: ...
def nms(
    boxes: Array,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    labels: ArrayLike | None = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricChoice = "iou",
    device: DeviceName = None,
) -> Array:
    """Greedy non-maximum suppression, with exactly the result of the plain loop.

    Boxes are visited by descending score, and equal scores by ascending index; 0.0 equals -0.0.
    A box is kept unless a kept box with its label overlaps it by more than `iou_threshold`. A
    suppressed box suppresses nothing.

    Args:
        boxes: `[N, 4]`, or whatever shape `box_format` names.
        scores: `[N]` or `[N, 1]`.
        iou_threshold: From 0 to 1. An overlap counts if it is above this.
        labels: `[N]` integers, booleans, or floats that hold whole numbers. Boxes with different
            labels never affect each other.
        score_threshold: Only scores above it take part. None admits all, negative ones too.
        max_output: Give only the first so many of the full result.
        box_format: `"xyxy"`, two corners; `"xywh"`, the low corner and the size; `"cxcywh"`, the
            centre and the size. Other shapes are `"cxcywha"`, `[N, 5]`, with an angle in radians
            from the x axis towards the y axis; `"polygon"`, `[N, K, 2]`; `"mask"`, `[N, H, W]`
            or `[N, 1, H, W]`; `"xyzxyz"`, `[N, 6]`; and `"interval"`, `[N, 2]`.
        pixel_offset: 1 if `"xyxy"` corners are inclusive pixels, so that a side is `x2 - x1 + 1`.
        metric: `"iou"`; `"ios"`, intersection over the smaller area; `"diou"`, for upright boxes;
            `"probiou"`, for rotated ones; or a function that gives the overlap of two rows.
        device: `"cpu"`, `"cuda"`, or None to run where the arrays are. What a GPU cannot run then
            goes to the CPU.

    Returns:
        The int64 indices of the kept boxes, in visiting order.

    Raises:
        ValueError: A shape or an option is wrong, a score is NaN, a candidate's coordinate is not
            finite, or most candidates look as if they were in another format.
        TypeError: An array holds no real numbers, or an option has the wrong type.

    Examples:
        >>> boxes = [[0, 0, 10, 10], [0, 0, 10, 5], [50, 50, 60, 60]]
        >>> fastnms.nms(boxes, [0.9, 0.8, 0.5], 0.4)
        array([0, 2])
        >>> fastnms.nms(boxes, [0.9, 0.8, 0.5], 0.5)  # an IoU of 0.5 is not above 0.5
        array([0, 1, 2])
    """
    if boxes.__class__ is not ndarray and is_recording():
        given = boxes, scores, labels, iou_threshold, score_threshold, max_output
        return operators().record(nms, *given, box_format, pixel_offset, metric, device)
    options = make_options(
        "nms", box_format, pixel_offset, metric, iou_threshold, score_threshold, max_output
    )
    return route(ONE_IMAGE, ((boxes, scores, labels),), options, device)[0][0]


@overload
def batched_nms(
    boxes: Tensor | Quantized[Tensor],
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float = ...,
    **_: Unpack[BatchedKeywords],
) -> Tensor: ...
@overload
def batched_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float = ...,
    **_: Unpack[BatchedKeywords],
) -> Indices: ...
def batched_nms(
    boxes: Array,
    scores: ArrayLike,
    idxs: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    score_threshold: float | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricChoice = "iou",
    device: DeviceName = None,
) -> Array:
    """`nms` with `labels=idxs`, under torchvision's name and order of arguments.

    Args:
        idxs: `[N]` labels.
        boxes, scores, iou_threshold, score_threshold, max_output, box_format, pixel_offset,
            metric, device: As in `nms`.

    Returns:
        The int64 indices of the kept boxes, in visiting order.

    Raises:
        ValueError, TypeError: As in `nms`.

    Examples:
        >>> fastnms.batched_nms([[0, 0, 10, 10]] * 3, [0.9, 0.8, 0.7], [7, 7, 3])
        array([0, 2])
    """
    if boxes.__class__ is not ndarray and is_recording():
        given = boxes, scores, idxs, iou_threshold, score_threshold, max_output
        return operators().record(batched_nms, *given, box_format, pixel_offset, metric, device)
    if idxs is None:
        raise TypeError("idxs must hold one label per box, got None; nms() needs no labels")
    options = make_options(
        "nms", box_format, pixel_offset, metric, iou_threshold, score_threshold, max_output
    )
    return route(ONE_IMAGE_WITH_IDXS, ((boxes, scores, idxs),), options, device)[0][0]


@overload
def soft_nms(
    boxes: Tensor | Quantized[Tensor], scores: ArrayLike, **_: Unpack[SoftKeywords]
) -> tuple[Tensor, Tensor]: ...
@overload
def soft_nms(
    boxes: ArrayLike, scores: ArrayLike, **_: Unpack[SoftKeywords]
) -> tuple[Indices, Floats]: ...
def soft_nms(
    boxes: Array,
    scores: ArrayLike,
    *,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float | None = 0.001,
    labels: ArrayLike | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricChoice = "iou",
    device: DeviceName = None,
) -> Results:
    """Soft-NMS (Bodla et al., 2017): lower the scores of overlapping boxes, not drop them.

    The box with the highest current score is taken, the lowest index among equals. The score of
    each other box with its label is multiplied by a factor, and this repeats. A box leaves once
    its score is not above `score_threshold`; that holds for the first box too. A negative overlap,
    as DIoU can be, decays nothing.

    Args:
        scores: `[N]`, finite and not negative.
        method: The factor is `exp(-iou**2 / sigma)` for `"gaussian"`. For `"linear"` it is
            `1 - iou` where `iou > iou_threshold`.
        sigma: The paper's, which is twice TensorFlow's `soft_nms_sigma`.
        iou_threshold: Gaussian decay ignores it.
        boxes, score_threshold, labels, max_output, box_format, pixel_offset, metric, device: As
            in `nms`.

    Returns:
        The int64 indices in the order taken, and their decayed scores. Those are within a relative
        5e-5 of a loop that applies the same overlaps in float64, and only scores that close may
        swap places.

    Raises:
        ValueError, TypeError: As in `nms`, or a score is negative or infinite.

    Examples:
        >>> boxes = [[0, 0, 10, 10], [0, 0, 10, 5], [50, 50, 60, 60]]
        >>> kept, decayed = fastnms.soft_nms(boxes, [0.9, 0.8, 0.5])
        >>> kept, decayed.round(3)
        (array([0, 2, 1]), array([0.9  , 0.5  , 0.485]))
    """
    if boxes.__class__ is not ndarray and is_recording():
        given = boxes, scores, labels, method, sigma, iou_threshold, score_threshold, max_output
        return operators().record(soft_nms, *given, box_format, pixel_offset, metric, device)
    options = make_options(
        "soft_nms",
        box_format,
        pixel_offset,
        metric,
        iou_threshold,
        score_threshold,
        max_output,
        method,
        sigma,
    )
    return route(ONE_IMAGE, ((boxes, scores, labels),), options, device)[0]


@overload
def matrix_nms(
    boxes: Tensor | Quantized[Tensor], scores: ArrayLike, **_: Unpack[MatrixKeywords]
) -> tuple[Tensor, Tensor]: ...
@overload
def matrix_nms(
    boxes: ArrayLike, scores: ArrayLike, **_: Unpack[MatrixKeywords]
) -> tuple[Indices, Floats]: ...
def matrix_nms(
    boxes: Array,
    scores: ArrayLike,
    *,
    method: str = "gaussian",
    sigma: float = 0.5,
    score_threshold: float | None = 0.001,
    labels: ArrayLike | None = None,
    max_output: int | None = None,
    box_format: BoxFormatName = "xyxy",
    pixel_offset: int = 0,
    metric: MetricChoice = "iou",
    device: DeviceName = None,
) -> Results:
    """Matrix NMS (Wang et al., 2020), in linear memory.

    Box j's score is multiplied by the least `f(iou_ij) / f(c_i)` over the better boxes i with
    its label, and by 1 at most. `c_i` is i's largest overlap with a box better than i. Duplicate
    boxes give no NaN.

    Args:
        scores: `[N]`, finite and not negative.
        method: `f(x)` is `exp(-x**2 / sigma)` for `"gaussian"`, and `1 - x` for `"linear"`.
        sigma: SOLO's sigma of 2 is 0.5 here.
        boxes, score_threshold, labels, max_output, box_format, pixel_offset, metric, device: As
            in `nms`.

    Returns:
        The int64 indices of the boxes that stay above `score_threshold`, by decayed score, and
        those scores. Their tolerance is that of `soft_nms`.

    Raises:
        ValueError, TypeError: As in `soft_nms`.

    Examples:
        >>> fastnms.matrix_nms([[0, 0, 10, 10], [0, 0, 10, 5]], [0.9, 0.8], method="linear")
        (array([0, 1]), array([0.9, 0.4]))
    """
    if boxes.__class__ is not ndarray and is_recording():
        given = boxes, scores, method, sigma, score_threshold, labels, max_output
        return operators().run_outside(matrix_nms, *given, box_format, pixel_offset, metric, device)
    options = make_options(
        "matrix_nms",
        box_format,
        pixel_offset,
        metric,
        0,
        score_threshold,
        max_output,
        method,
        sigma,
    )
    return route(ONE_IMAGE, ((boxes, scores, labels),), options, device)[0]


@overload
def box_iou(
    boxes1: Tensor | Quantized[Tensor],
    boxes2: ArrayLike,
    box_format: BoxFormatName = ...,
    **_: Unpack[OverlapKeywords],
) -> Tensor: ...
@overload
def box_iou(
    boxes1: ArrayLike,
    boxes2: ArrayLike,
    box_format: BoxFormatName = ...,
    **_: Unpack[OverlapKeywords],
) -> Floats: ...
def box_iou(
    boxes1: Array,
    boxes2: ArrayLike,
    box_format: BoxFormatName = "xyxy",
    *,
    pixel_offset: int = 0,
    metric: MetricChoice = "iou",
    device: DeviceName = None,
) -> Array:
    """The overlap of each box of one set with each of another: the very values that `nms` compares.

    Args:
        boxes1: `[..., N, 4]`, or whatever shape `box_format` names.
        boxes2: `[..., M, 4]`. Leading axes broadcast. Masks and rows for a function have none.
        box_format, pixel_offset, metric, device: As in `nms`.

    Returns:
        `[..., N, M]`, in the working dtype.

    Raises:
        ValueError, TypeError: As in `nms`.

    Examples:
        >>> fastnms.box_iou([[0, 0, 10, 10]], [[0, 0, 10, 5], [50, 50, 60, 60]])
        array([[0.5, 0. ]])
    """
    if boxes1.__class__ is not ndarray and is_recording():
        return operators().record(box_iou, boxes1, boxes2, box_format, pixel_offset, metric, device)
    options = make_options("box_iou", box_format, pixel_offset, metric)
    return route(PAIR, ((boxes1, boxes2, None),), options, device)[0][0]
