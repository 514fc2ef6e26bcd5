"""A short way to write new nodes in a lowering rule."""

from axisfold.language.dtypes import BOOL
from axisfold.language.graph import Node, constant, node
from axisfold.language.primitives import primitive


def make(op: str, *operands: Node | float) -> Node:
    """Plain numbers take the dtype of the nodes beside them."""
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Node))
    args = [a if isinstance(a, Node) else constant(a, dtype) for a in operands]
    return node(op, BOOL if primitive(op).compares else dtype, *args)


def select(condition: Node, a: Node | float, b: Node) -> Node:
    return node("where", b.dtype, condition, a if isinstance(a, Node) else constant(a, b.dtype), b)


def select_or(condition: Node, a: Node, otherwise: float) -> Node:
    return select(condition, a, constant(otherwise, a.dtype))
