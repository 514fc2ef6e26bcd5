"""The CumSum and TopK cases that the onnx package ships."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import axisfold as af
from support import library


@af.op(dtypes=["f64", "i32"])
def exclusive_cumsum(x):
    return af.cumsum(x, exclusive=True)


@pytest.fixture(scope="module")
def cases():
    node, helper = library("onnx.backend.test.case.node"), library("onnx.helper")
    with warnings.catch_warnings(action="ignore"):
        library("onnx.backend.test.case.node.cumsum"), library("onnx.backend.test.case.node.topk")
    found = {"CumSum": [], "TopK": []}
    for case in node._NodeTestCases:
        only = case.model.graph.node[0]
        options = {each.name: helper.get_attribute_value(each) for each in only.attribute}
        found[only.op_type].append((options, *case.data_sets[0]))
    return found


def test_cumsum(cases, backend):
    assert len(cases["CumSum"]) >= 7
    for options, (x, axis), (want,) in cases["CumSum"]:
        op = exclusive_cumsum if options.get("exclusive") else af.ops.cumsum
        flips = [int(axis)] * options.get("reverse", 0)
        x = x.astype("i4") if backend == "metal-emulator" else x  # which has no f64
        assert_array_equal(
            np.flip(op(np.flip(x, flips), axis=int(axis), backend=backend), flips), want
        )


def test_top_k(cases, backend):
    assert len(cases["TopK"]) >= 3
    for options, (x, k), (values, indices) in cases["TopK"]:
        sign = 1 if options.get("largest", 1) else -1
        x = x.astype("i8") if x.dtype == "u8" else x
        got = af.ops.top_k(sign * x, int(k[0]), axis=options.get("axis", -1), backend=backend)
        assert_array_equal(sign * got.values, values)
        assert_array_equal(got.indices, indices)
