"""A second device for a machine that has none, to catch a tensor that is left on the wrong one.

The arithmetic is the CPU's. A storage carries a mark, and an operation that mixes marked and
unmarked tensors fails as it would on a GPU.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

OTHER = torch.device("xpu", 0)
MAY_MIX = ("copy_", "_foreach_copy_", "set_", "_has_compatible_shallow_copy_type")


def is_marked(tensor):
    return getattr(tensor.untyped_storage(), "marked", False)


def marked(tensor, mark):
    tensor.untyped_storage().marked = mark
    return tensor


def tensors_in(*values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


class _Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name, given = op.overloadpacket.__name__, tensors_in(args, kwargs)
        marks = {is_marked(x) for x in given if x.ndim or is_marked(x)}
        if name in ("index", "index_put", "index_put_", "_index_put_impl_") and is_marked(args[0]):
            marks = {
                is_marked(x) for x in tensors_in(args[0], args[2:]) if x.ndim
            }  # CPU indices do
        assert len(marks) < 2 or name in MAY_MIX, f"{name} got tensors on two devices"
        result = op(*args, **(kwargs or {}))
        if True in marks and name not in MAY_MIX:
            self.count += 1
            for tensor in tensors_in(result):
                marked(tensor, True)
        return result


class _Placement(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__" and function.__self__.__name__ == "device" and is_marked(args[0]):
            return OTHER
        assert name not in ("numpy", "__array__") or not is_marked(args[0]), "not on the CPU"
        if name in ("__deepcopy__", "new_tensor", "one_hot"):
            source = marked(args[0].clone(), False) if name == "one_hot" else args[0]
            return marked(function(source, *args[1:], **kwargs), is_marked(args[0]))
        if name == "cpu":
            return marked(args[0].clone(), False) if is_marked(args[0]) else args[0]
        target = kwargs.get("device")
        if name == "to":
            target = next(
                (getattr(x, "device", x) for x in args[1:2] if not isinstance(x, torch.dtype)),
                target,
            )
            if len(args) > 1 and isinstance(args[1], torch.Tensor):
                target, args = OTHER if is_marked(args[1]) else "cpu", (args[0], args[1].dtype)
        if target is None or name == "_parse_to":
            return function(*args, **kwargs)
        on_cpu = ["cpu" if x is target else x for x in args]
        result = function(*on_cpu, **{k: "cpu" if k == "device" else v for k, v in kwargs.items()})
        wanted = torch.device(target).type == OTHER.type
        return result if is_marked(result) == wanted else marked(result.clone(), wanted)


@contextmanager
def other_device():
    """Yields an object whose `count` is of the operations that ran on `OTHER`."""
    with _Placement(), _Operations() as operations:
        yield operations
