"""Random step graphs, and a happens-before checker that shares no logic with the planner."""

import itertools

from lstnet_pl.parallel.step_graph import Op, Read, StepGraph, link


def random_graph(rng):
    names, ops, deepest = [f"v{i}" for i in range(rng.randint(1, 6))], [], {}
    for number, name in enumerate(names):
        reads = [Read(other) for other in names[:number] if rng.random() < 0.4]
        reads += [Read(other, rng.choice([1, 1, 2])) for other in names if rng.random() < 0.25]
        for read in reads:
            deepest[read.name] = max(deepest.get(read.name, 0), read.lag)
        if reads and rng.random() < 0.3:
            ops.append(link(f"{name}.alias", reads[0]))
            reads[0] = Read(f"{name}.alias")
        ops.append(Op(name, print, reads, [name]))
    rng.shuffle(ops)
    return StepGraph(ops, {name: deepest.get(name, 0) + rng.choice([1, 2]) for name in names if rng.random() < 0.4})


def accesses(graph, task):
    """The memory that a task reads and writes, each place with the step whose value it should hold."""
    ops = {op.name: op for op in graph.ops}
    links = {op.writes[0]: op.reads[0] for op in graph.ops if op.function is None}

    def place(read, step):
        name, lag = (read, 0) if isinstance(read, str) else read
        if name in links:
            return place(links[name], step - lag)
        return (name, (step - lag) % graph.buffers.get(name, 10**6)), step - lag

    return [[place(name, task.step) for name in names] for names in (ops[task.op].reads, ops[task.op].writes)]


def hazards(graph, launches, reverse):
    """Pairs of tasks that touch one place, one of them to write it, and that the plan does not order as it must."""
    before, last, recorded = {}, {}, set()
    for task, stream, waits, records in launches:
        parents = [other for other in waits if other in recorded] + ([last[stream]] if stream in last else [])
        before[task], last[stream] = set(parents).union(*(before[parent] for parent in parents)), task
        recorded |= {task} if records else set()
    uses = {}
    for task in before:
        for is_read, places in zip((True, False), accesses(graph, task)):
            for place, step in places:
                uses.setdefault(place, []).append((step, is_read, task))
    found = []
    for touches in uses.values():  # Sorted, they are a write, its reads, the next write, and so on.
        for (_, read_a, a), (_, read_b, b) in itertools.combinations(sorted(touches), 2):
            first, second = (b, a) if reverse else (a, b)
            if a != b and not (read_a and read_b) and first not in before[second]:
                found.append((first, second))
    return found
