"""torch's tensors as NumPy arrays and back. torch is never imported: the caller already has."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard

from fastnms.interop.tracing import refuse_tracing
from fastnms.rules import HostArray, Images

if TYPE_CHECKING:
    from torch import Tensor
    from torch import device as Device


def is_tensor(value: object) -> "TypeGuard[Tensor]":
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def item_of(value: Any) -> Any:
    """The one number in an array or a tensor."""
    if is_tensor(value):
        refuse_tracing()
    return value.item()


def to_numpy(tensor: "Tensor") -> HostArray:
    """From any device. float8 and bfloat16 become float32, since NumPy has neither."""
    refuse_tracing()
    is_float8 = tensor.element_size() == 1 and tensor.is_floating_point()
    if is_float8 or tensor.dtype is sys.modules["torch"].bfloat16:
        tensor = tensor.detach().float()
    return tensor.numpy(force=True)


def shared_with_numpy(images: Images) -> "tuple[Images, Callable[[HostArray], Tensor]] | None":
    """Plain CPU tensors as arrays on their memory, and what makes a tensor of a result.

    None if the images hold anything else. The caller has made sure that torch is not tracing.
    """
    torch, first = sys.modules.get("torch"), images[0][0]
    if torch is None or type(first) is not torch.Tensor or not first.is_cpu:
        return None
    plain, arrays = torch.Tensor, []  # a comprehension would cost a twentieth of a small call
    try:
        for boxes, scores, labels in images:
            if type(boxes) is not plain or type(scores) is not plain:
                return None
            if labels is not None and type(labels) is not plain:
                return None
            arrays.append(
                (boxes.numpy(), scores.numpy(), None if labels is None else labels.numpy())
            )
    except (RuntimeError, TypeError):  # NumPy cannot share one
        return None
    return tuple(arrays), torch.from_numpy


def has_float64(device: "Device") -> bool:
    return device.type != "mps"  # Apple's GPUs


def giver(like: "Tensor") -> "Callable[[HostArray], Tensor]":
    """What turns a result into a tensor on the same device."""
    torch = sys.modules["torch"]
    return torch.from_numpy if like.is_cpu else partial(_moved, like.device)


def _moved(device: "Device", array: HostArray) -> "Tensor":
    if array.dtype == "float64" and not has_float64(device):
        array = array.astype("float32")
    return sys.modules["torch"].from_numpy(array).to(device)
