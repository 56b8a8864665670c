"""Where a traced graph's tensors would lie on a GPU, by the kernels that TensorFlow registers."""

import collections
import functools

from tensorflow.python.framework import kernels

HOST = "/device:CPU:1"
"""It stands for the host, since the first CPU device stands for the GPU."""
_CALLS = {"PartitionedCall": ["f"], "StatefulPartitionedCall": ["f"]}
_PASSING = {"Identity", "IdentityN", "StopGradient", "NoOp"}


@functools.cache
def _gpu_kernels(op_type):
    return [
        k for k in kernels.get_registered_kernels_for_op(op_type).kernel if k.device_type == "GPU"
    ]


def _kernel(op):
    def allows(constraint):
        value = op.node_def.attr[constraint.name]
        return set(value.list.type or [value.type]) <= set(constraint.allowed_values.list.type)

    return next((k for k in _gpu_kernels(op.type) if all(map(allows, k.constraint))), None)


def _on_host(op, arguments, kernel):
    """For each of an op's inputs or outputs, whether its kernel keeps that on the host."""
    for argument in arguments:
        count = 1
        if argument.number_attr:
            count = op.get_attr(argument.number_attr)
        elif argument.type_list_attr:
            count = len(op.get_attr(argument.type_list_attr))
        yield from [kernel is None or argument.name in kernel.host_memory_arg] * count


def copies_to_host(graph):
    """Returns the tensors that a GPU would compute and the host then need, by kind, with counts.

    Integer arguments arrive on the host. What follows from constants alone is folded beforehand.
    """
    found = {}
    _walk(graph, [x.dtype.is_floating or x.dtype.name == "resource" for x in graph.inputs], found)
    return collections.Counter(found.values())


def _walk(graph, inputs, found):
    """For each output: True if it is on the device, False if on the host, None if constant."""
    places = dict(zip((x.ref() for x in graph.inputs), inputs, strict=True))

    def inside(op, attribute, given):
        return _walk(graph._get_function(op.get_attr(attribute).name).graph, given, found)

    def needs(op, tensor):
        if places[tensor.ref()] and tensor.dtype.name not in ("resource", "variant"):
            found[tensor.ref()] = f"{tensor.op.type} -> {op.type} ({tensor.dtype.name})"

    for op in graph.get_operations():
        given = [places[x.ref()] for x in op.inputs]
        if op.type == "Placeholder":
            continue
        if op.type in _CALLS:
            compiled = op.node_def.attr["_XlaMustCompile"].b
            results = [True] * len(op.outputs) if compiled else inside(op, "f", given)
        elif op.type.endswith("While"):
            given = [bool(place) for place in given]
            given = [a or bool(b) for a, b in zip(given, inside(op, "body", given), strict=True)]
            results = inside(op, "body", given)
            if inside(op, "cond", given)[0]:
                found[op.outputs[0].ref()] = "a loop's condition"
        elif op.type.endswith("If"):
            needs(op, op.inputs[0])
            branches = [inside(op, name, given[1:]) for name in ("then_branch", "else_branch")]
            results = list(map(any, zip(*branches, strict=True)))
        elif op.type in _PASSING:
            results = given
        elif all(place is None for place in given):
            results = [None] * len(op.outputs)
        else:
            kernel = None if op.device.endswith(HOST) else _kernel(op)
            for tensor, host in zip(
                op.inputs, _on_host(op, op.op_def.input_arg, kernel), strict=True
            ):
                if host and not op.type.startswith(("Shape", "Size", "Rank")):
                    needs(op, tensor)
            results = [not host for host in _on_host(op, op.op_def.output_arg, kernel)]
        places |= zip((x.ref() for x in op.outputs), results, strict=True)
    return [places[x.ref()] for x in graph.outputs]
