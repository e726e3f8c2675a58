"""Tagging, attributes and checks of applications."""

import pytest

from bricks import tensor as T
from bricks.core import Brick, application
from bricks.graph import AUXILIARY, INPUT, OUTPUT, ComputationGraph, VariableFilter, get_application_call, get_brick
from bricks.nn import MLP, Linear, Tanh


class Adder(Brick):
    @application(outputs=["total", "first"], colour="red")
    def apply(self, a, application_call, *rest, scale=1):
        application_call.add_auxiliary_variable(a.mean(), name="mean")
        return scale * sum(rest, a), a

    @apply.property("inputs")
    def apply_inputs(self):
        return [self.name]

    @application
    def forward(self, application, *args):
        return self.apply(*args)[: len(application.outputs)]

    @forward.delegate
    def forward_delegate(self):
        return self.apply


def find(outputs, **query):
    return VariableFilter(**query)(ComputationGraph(outputs).variables)


def test_inputs_outputs_and_auxiliary_variables_are_named_after_the_call():
    adder, x = Adder(), T.vector("x")
    outputs = adder.apply(x, x, scale=x)
    assert sorted(v.name for v in find(outputs, roles=[INPUT])) == [
        f"adder_apply_{n}" for n in ("a", "rest_0", "scale")
    ]
    assert [v.name for v in outputs] == ["adder_apply_total", "adder_apply_first"]
    (mean,) = find(outputs, roles=[AUXILIARY], name="mean")
    assert mean.name == "adder_apply_mean" and get_brick(mean) is adder
    assert (x.name, x.tag.roles) == ("x", [])
    assert outputs[0].eval({x: [3]}) == 18


def test_results_come_as_a_variable_a_list_or_a_dictionary():
    x = T.vector("x")
    assert Tanh().apply(x).name == "tanh_apply_output"
    assert [v.name for v in Tanh().apply(x, as_list=True)] == ["tanh_apply_output"]
    assert list(Adder().apply(a=x, as_dict=True)) == ["total", "first"]
    with pytest.raises(ValueError, match="both as_dict and as_list"):
        Tanh().apply(x, as_dict=True, as_list=True)


def test_calls_are_found_by_id_and_by_application():
    tanh = Tanh()
    inner = tanh.apply(T.vector("x"), call_id="inner")
    outer = Tanh().apply(tanh.apply(inner))
    assert find(outer, roles=[OUTPUT], call_id="inner") == [inner]
    assert len(find(outer, roles=[OUTPUT], applications=[tanh.apply])) == 2
    assert get_application_call(inner).application == tanh.apply


def test_attributes_come_from_the_instance_a_property_a_keyword_or_the_delegate():
    adder, other = Adder("one"), Adder("two")
    assert (adder.forward.inputs, other.forward.inputs, adder.forward.colour) == (["one"], ["two"], "red")
    adder.forward.outputs = ["only"]
    assert adder.forward(T.vector("x")).name == "one_forward_only"
    assert other.forward.outputs == ["total", "first"]
    assert not hasattr(adder.forward, "size")


def test_an_overriding_application_can_call_the_one_it_overrides():
    class Doubled(Tanh):
        @application
        def apply(self, x):
            return 2 * super().apply(x)

    x = T.scalar("x")
    y = Doubled().apply(x)
    assert y.name == "doubled_apply_output_0" and y.eval({x: 100}) == 2


def test_more_results_than_names_is_an_error():
    class Surplus(Brick):
        @application(outputs=["one"])
        def apply(self, x):
            return x, x

    with pytest.raises(ValueError, match=r"/surplus: apply returned 2 values, but its outputs are \['one'\]"):
        Surplus().apply(T.vector("x"))


@pytest.mark.parametrize("make", [lambda: Linear(2, 2), lambda: MLP([None], [2, 2])])
def test_applying_a_brick_with_parameters_that_is_not_a_child_is_an_error(make):
    class Forgetful(Brick):
        @application
        def apply(self, x):
            return stranger.apply(Tanh().apply(x))

    stranger, brick, x = make(), Forgetful(), T.matrix("x")
    with pytest.raises(ValueError, match=r"/forgetful: It applies .* not one of its children.\n.*test_applications.py"):
        brick.apply(x)
    assert stranger.apply(x).dims[1] == 2  # The failed call has left no trace.
    brick.children.append(stranger)
    assert brick.apply(x).dims[1] == 2
