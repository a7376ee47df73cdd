"""The kernels that watch a backward pass."""

from tests.backend.suite import covers


@covers("on_gradients")
def test_gradients_come_together_after_each_pass(k):
    x, heard = k.source(1.0), []
    with k.recording(True):
        a, unused = x * 2, x * 7
        y = (b := a * 3) * 5 + a
    k.on_gradients([a, b, unused], heard.append)
    for _ in range(2):
        k.gradients([y], [x], keep_history=True)
    assert [[g if g is None else float(g) for g in one] for one in heard] == [[16, 5, None]] * 2


@covers("watching_backward labelled")
def test_each_operation_has_its_first_watcher(k):
    x, heard = k.source(1.0), []

    def watching(result, since, name):
        def note(gradients):
            heard.append((name, float(gradients[0])))

        return k.watching_backward([result], since, note, note)

    with k.recording(True):
        a, outer = x * 2, k.history_clock()
        b, inner = a * 3, k.history_clock()
        y = (c := b * 5) * 7
    with watching(c, inner, "inner"), watching(y, outer, "outer"), k.labelled("backward"):
        k.gradients([y], [x], keep_history=True)
    k.gradients([y], [x])
    names = ["outer", "outer", "inner", "inner", "outer", "outer"]
    assert heard == list(zip(names, [1, 7, 7, 35, 35, 105], strict=True))


@covers("profiling")
def test_a_profile_has_the_labels(k):
    with k.profiling((kept := []).append), k.labelled("a stretch"):
        k.source(1.0) * 2
    assert b'"a stretch"' in kept[0]


@covers("note_loss_scale")
def test_a_loss_scale_is_divided_out_of_its_own_passes(k):
    x, heard = k.source(1.0), []
    with k.recording(True):
        scaled = (y := (a := x * 2) * 3) * 8
    k.on_gradients([a], heard.append)
    k.note_loss_scale(scaled, 8)
    for target in scaled, y:
        k.gradients([target], [x], keep_history=True)
    assert [float(one[0]) for one in heard] == [3, 3]
