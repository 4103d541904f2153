"""Notices torch's tracers, under which no tensor may be read. torch is not imported for that."""

from sys import modules


def is_tracing() -> bool:
    """Whether this thread's tensors stand for others, so that their values must not be read.

    That is so under `torch.jit.trace`, `make_fx`, `torch.export`, fake tensors and `torch.func`.
    """
    core = modules.get("torch._C")
    if core is None:
        return False
    try:
        if core._is_tracing() or core._are_functorch_transforms_active():
            return True
        if core._len_torch_dispatch_stack():  # of which some modes only watch, as a profiler does
            return any(
                map(core._get_dispatch_mode, core._TorchDispatchModeKey.__members__.values())
            )
        # `make_fx(pre_dispatch=True)` keeps its mode elsewhere, beside one for torch's functions.
        return bool(
            core._len_torch_function_stack()
            and core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch)
            and not core._dispatch_tls_is_dispatch_key_excluded(core.DispatchKey.PreDispatch)
        )
    except AttributeError:  # a torch that is too old to have these tracers
        return False


def refuse_proxy(value: object) -> None:
    fx = modules.get("torch.fx")
    if fx is not None and isinstance(value, fx.Proxy):
        raise RuntimeError(
            "fastnms cannot be traced by torch.fx.symbolic_trace. Call it in a function of your "
            "own that has @torch.fx.wrap, or use torch.export or make_fx for tracing"
        )


def refuse_tracing() -> None:
    if is_tracing():
        raise RuntimeError(
            "this call of fastnms cannot be traced or exported: tracing would record the "
            "example's results as constants. Only nms, batched_nms, soft_nms and box_iou can, on "
            "plain tensors, with numbers and names as options; the same holds under torch.func. "
            "Call it outside the model instead"
        )
