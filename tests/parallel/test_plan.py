import random

import pytest
from matplotlib.figure import Figure

from lstnet_pl import UserError
from lstnet_pl.parallel.drawing import plot_timeline
from lstnet_pl.parallel.plan import timeline
from lstnet_pl.parallel.stacks import stack_ops
from lstnet_pl.parallel.step_graph import Op, Read, StepGraph, link, plan, previous
from tests.parallel.graphs import hazards, random_graph


def op(name, *reads, device=None):
    return Op(name, print, reads, [name], device)


CAFFE2_GETS_WRONG = {
    "an op that depends on itself": StepGraph([op("a", "x"), op("b", "a", previous("b"))]),
    "a buffer that a later step reuses": StepGraph([op("a", "x"), op("b", "a"), op("c", "b")], buffers={"a": 1}),
    "several recurrent consumers": StepGraph(
        [op("b", previous("a")), op("c", previous("a")), op("a", "x"), op("d", Read("a", 2))]
    ),
    "a recurrence through links": StepGraph(
        [link("l", previous("a")), link("m", "l"), op("b", "x"), op("a", "m"), op("c", "a")]
    ),
}


def check(graph, steps, streams, reverse):
    launches = plan(graph, steps, streams, reverse=reverse)
    assert len(launches) == steps * sum(op.function is not None for op in graph.ops)
    assert not hazards(graph, launches, reverse)
    assert {launch.task for launch in launches if launch.records} == {
        task for launch in launches for task in launch.waits
    }
    for number, launch in enumerate(launches):
        for task in launch.waits:
            lax = launch._replace(waits=tuple(other for other in launch.waits if other != task))
            assert hazards(graph, [*launches[:number], lax, *launches[number + 1 :]], reverse), "a needless wait"
    return launches


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("seed", range(100))
def test_every_hazard_is_ordered_and_no_wait_can_be_spared(seed, reverse):
    rng = random.Random(seed)
    check(random_graph(rng), rng.randint(1, 9), rng.choice([None, 1, 2, 3, 4]), reverse)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("case", CAFFE2_GETS_WRONG)
def test_the_hard_cases_get_their_waits(case, reverse):
    assert any(launch.waits for launch in check(CAFFE2_GETS_WRONG[case], 7, 3, reverse))


@pytest.mark.parametrize(("limits", "streams"), [((3, None), 3), ((None, 2), 2), ((4, 3), 3), ((None, None), 6)])
def test_steps_go_round_robin_within_both_limits(limits, streams):
    assert all(
        launch.stream == launch.task.step % streams for launch in plan(StepGraph(stack_ops([print] * 2)), 6, *limits)
    )


def test_a_stack_runs_as_a_wavefront_and_one_layer_on_one_stream():
    launches = plan(StepGraph(stack_ops([print] * 4)), 8, 4)
    assert max(end for _, end in timeline(launches).values()) == 8 + 3
    assert len(plot_timeline(launches, Figure().subplots()).patches) == 32
    assert {(launch.stream, launch.waits) for launch in plan(StepGraph(stack_ops([print])), 8, 4)} == {(0, ())}


def test_zero_steps_do_nothing():
    assert plan(StepGraph([op("a")]), 0) == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: plan(StepGraph([op("a")]), -1), "steps=-1"),
        (lambda: plan(StepGraph([op("a")]), 1, max_streams=0), "max_streams=0"),
        (lambda: StepGraph([op("a", "b"), op("b", "a")]), "cycle"),
        (lambda: StepGraph([op("a", "a")]), "cycle"),
        (lambda: StepGraph([link("l", "l"), op("a", "l")]), "back to itself"),
        (lambda: StepGraph([op("a", device="cuda:0"), op("b", device="cuda:1")]), "GPUs"),
        (lambda: StepGraph([op("a"), op("a")]), "twice"),
        (lambda: StepGraph([op("a"), op("b", Read("a", 2))], buffers={"a": 1}), "more copies"),
    ],
)
def test_an_impossible_plan_is_refused(make, message):
    with pytest.raises(UserError, match=message):
        make()
