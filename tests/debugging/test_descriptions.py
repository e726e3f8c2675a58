import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from bricks import Model, config, draw_bricks, draw_graph, function, scan, shared, summary, tensor as T
from bricks.graph import PARAMETER, ShapeError, add_role
from bricks.nn import LSTM, MLP, Linear, Tanh

AWKWARD = 'a"b */ \\N <i>&amp; {größe}\n\\'


def test_a_summary_counts_each_parameter_once_and_settles_sizes():
    x, mlp, gain = T.matrix("x"), MLP([Tanh(), None], [3, 4, 3]), shared(np.float32([1, 1, 1]), name="gain")
    add_role(gain, PARAMETER)
    y = mlp.apply(mlp.apply(x)) * gain
    mlp.linear_transformations[0].freeze()
    table = summary(Model(y))
    rows = {row.path: (row.outputs, row.size) for row in table.rows}
    assert rows["/mlp"] == (("(?, 3)",), 31)
    assert rows["/mlp/linear_0"] == (("(?, 4)",), 16)
    assert rows["(no brick)"] == ((), 3)
    assert (table.total, table.frozen, table.nbytes) == (34, 16, 136)
    assert [row.outputs for row in summary(y, {x: (7, 3)}, depth=0).rows] == [("(7, 3)",), ()]
    assert summary(mlp).total == 31
    with pytest.raises(ShapeError, match="/mlp"):
        summary(y, {"x": (7, 5)})
    with pytest.raises(ValueError, match="the inputs are"):
        summary(y, {"z": (7, 3)})


def test_a_summary_takes_shapes_from_examples():
    x = T.tensor3("x")
    x.tag.test_value = np.zeros((5, 2, 12))
    assert summary(LSTM(3).apply(x)).rows[0].outputs == ("(5, 2, 3)",)


def test_a_graph_is_drawn_with_a_box_for_each_brick_and_loop():
    x, linear = T.tensor3("x"), Linear(2, 2, use_bias=False)
    states, _ = scan(lambda item, state: T.tanh(linear.apply(state) + item), x, x[0])
    dot = draw_graph(states).dot
    labels = dict(re.findall(r'(v\d+) \[label="(\w+)', dot))
    edges = {(labels[a], labels[b]) for a, b in re.findall(r"(v\d+) -> (v\d+)", dot)}
    assert {("W", "matmul"), ("state", "matmul"), ("slice", "add"), ("add", "tanh"), ("tanh", "state")} <= edges
    assert re.search(r'label="scan"[^}]*label="linear"[^}]*matmul', dot)


def test_names_cannot_leave_their_quotes(tmp_path):
    picture = draw_bricks(MLP([Tanh()], [3, 2], name=AWKWARD))
    assert r'label="a\"b */ \\N <i>&amp;amp; {größe}\\n\\\nMLP' in picture.dot
    picture.save(tmp_path / "the tree.dot")
    assert (tmp_path / "the tree.dot").read_text("utf-8") == picture.dot


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_names_as_they_are():
    y = Linear(3, 2, name=AWKWARD).apply(T.matrix(AWKWARD))
    for picture in (draw_bricks(y), draw_graph(y)):
        svg = ElementTree.fromstring(picture._repr_mimebundle_()["image/svg+xml"])
        assert AWKWARD.replace("\n", "\\n") in svg.itertext()


def test_without_graphviz_a_picture_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install graphviz" in draw_bricks(Tanh())._repr_mimebundle_()["text/plain"]
    with pytest.raises(RuntimeError, match="install graphviz"):
        draw_bricks(Tanh()).save(tmp_path / "tree.svg")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("threads", [1, 2])
def test_a_profile_counts_the_arithmetic_of_each_call_and_step(threads):
    x, first, again = T.tensor3("x"), Linear(100, 200, use_bias=False), Linear(200, 200, use_bias=False, name="again")
    states, _ = scan(again.apply, outputs_info=first.apply(x[0]), n_steps=x.shape[0])
    first.initialize()
    again.initialize()
    with config.override(profile=True, threads=threads):
        f = function([x], states, backend="c")
    f(np.ones((3, 50, 100)))
    f(np.ones((7, 200, 100)))
    rows = [line.split(maxsplit=4) for line in f.explain("profile").split("\n\n")[0].splitlines()[2:]]
    millions = {row[4]: float(row[2]) for row in rows}
    assert millions["/linear"] == 2 * (50 + 200) * 100 * 200 / 1e6
    assert millions["/again"] == 2 * (3 * 50 + 7 * 200) * 200 * 200 / 1e6
    assert millions["total"] == millions["/linear"] + millions["/again"]
