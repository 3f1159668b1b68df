"""Fitting someone else's ONNX graph with our input and our outputs."""

import copy
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ..core.errors import DiffNBError
from ..data.cropping import Shape
from ..data.normalization import Normalization
from .base import LUMA
from .portable import INPUT

SQUASHES = {"Softmax", "LogSoftmax", "Sigmoid"}
HEADS = {"Gemm", "MatMul", "Conv"}
# What may stand between a head and the logits.
AFTER_HEAD = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Clip", "Relu", "Cast", "Identity", "Dropout"),
    *("Reshape", "Flatten", "Squeeze", "GlobalAveragePool", "ReduceMean", "BatchNormalization"),
}
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
OURS = "diffnb/"


def _image_input(graph: Any) -> Any:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1 or len(inputs[0].type.tensor_type.shape.dim) != 4:
        raise DiffNBError("the classifier's graph must have one input, a batch of images")
    if inputs[0].type.tensor_type.elem_type not in FLOATS:
        raise DiffNBError(
            "the classifier's graph takes integers; export it with an input of floats"
        )
    return inputs[0]


def input_layout(model: Any) -> tuple[int | None, int, Shape | None, bool]:
    """Any fixed batch size, the channels, any fixed height and width, and if channels come last."""
    count, *sides = (
        d.dim_value or None for d in _image_input(model.graph).type.tensor_type.shape.dim
    )
    last = sides[0] not in (1, 3) and sides[2] in (1, 3)
    channels, height, width = (sides[2], *sides[:2]) if last else sides
    return count, channels or 3, (height, width) if height and width else None, last


def _find_outputs(graph: Any) -> tuple[str, Any]:
    """The name of the logits, and the node of the head that makes them, if there is a plain one."""
    makers = {name: node for node in graph.node for name in node.output}
    varying = {_image_input(graph).name}
    for node in graph.node:
        if node.op_type != "Shape" and not varying.isdisjoint(node.input):
            varying.update(node.output)
    names = [output.name for output in graph.output]
    logits = "logits" if "logits" in names else names[0]
    while (node := makers.get(logits)) and node.op_type in {*SQUASHES, "Identity"}:
        logits = node.input[0]
    while node and node.op_type in AFTER_HEAD:
        sources = [name for name in node.input if name in varying]
        node = makers.get(sources[0]) if len(sources) == 1 else None
    return logits, node if node and node.op_type in HEADS and node.input[0] in varying else None


def adapt_graph(model: Any, normalization: Normalization, shape: Shape, one_logit: bool) -> bytes:
    """The graph as an `OnnxClassifier` takes it. The feature is the input of the head."""
    model = copy.deepcopy(model)
    model.ir_version = max(4, model.ir_version)  # before that, every constant was an input too
    graph, (count, channels, _, channels_last) = model.graph, input_layout(model)
    for node in graph.node:  # frees our names
        for names in (node.input, node.output):
            names[:] = [f"their_{x}" if x in (INPUT, "feature") else x for x in names]
    for value in (*graph.input, *graph.output):
        value.name = f"their_{value.name}" if value.name in (INPUT, "feature") else value.name
    source, (logits, head) = _image_input(graph), _find_outputs(graph)
    nodes: list[Any] = []

    def add(kind: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Append a node. An input that is not a name is a constant."""
        name, names = name or f"{OURS}{len(nodes)}", list[str]()
        for given in inputs:
            names.append(given if isinstance(given, str) else f"{OURS}{name}/{len(names)}")
            if not isinstance(given, str):
                graph.initializer.append(
                    numpy_helper.from_array(np.asarray(given, np.float32), names[-1])
                )
        nodes.append(helper.make_node(kind, names, [name], **attributes))
        return name

    mean, std, luma = np.reshape([normalization.mean, normalization.std, LUMA], (3, 1, 3, 1, 1))
    x = INPUT
    if channels == 1:
        normalization.require_grey()
        x, mean, std = add("Conv", x, luma), mean[:, :1], std[:, :1]
    x = add("Div", add("Sub", x, mean), std)
    x = add("Transpose", x, perm=[0, 2, 3, 1]) if channels_last else x
    add("Cast", x, name=source.name, to=source.type.tensor_type.elem_type)
    for node in graph.node:
        nodes.append(copy.deepcopy(node))
        for names in (nodes[-1].input, nodes[-1].output):
            names[:] = ["their_logits" if x == "logits" else x for x in names]
    x = "their_logits" if logits == "logits" else logits
    x = add("Cast", add("Flatten", x), to=TensorProto.FLOAT)
    add("MatMul", x, [[-0.5, 0.5]], name="logits") if one_logit else add(
        "Identity", x, name="logits"
    )
    if head:
        x = add("GlobalAveragePool", head.input[0]) if head.op_type == "Conv" else head.input[0]
        add("Cast", add("Flatten", x), name="feature", to=TensorProto.FLOAT)
    graph.input.remove(source)
    graph.input.insert(
        0, helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [count, 3, *shape])
    )
    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.node.extend(nodes)
    for name in ("logits", "feature") if head else ("logits",):
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    return model.SerializeToString()
