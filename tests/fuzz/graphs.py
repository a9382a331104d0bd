"""A random composed function, fused and unfused."""

import random

from tests.fuzz.jobs import Checked
from tests.support.graph_checks import check_graph
from tests.support.graphs import random_graph
from tests.support.machines import planning_for, random_machine


def cases(job):
    large = job.device == "cpu" and job.number % 16 == 15
    machine_name, machine = random_machine(random.Random(job.key), job.device)
    operators = {}
    with planning_for(machine):
        for draw in range(min(job.draws, 2) if large else job.draws):
            chooser = random.Random(f"{job.key} graph")
            graph = random_graph(chooser, large, seed=draw)
            # A call whose values grow too large is left out, so new values can change the graph.
            text = repr(graph)
            if text not in operators:
                operators[text] = graph.composed()
            try:
                check_graph(graph, chooser, job.device, operators[text])
            except Exception as error:
                error.add_note(f"{text}\nfor {machine_name}, {draw=}")
                raise
            yield Checked(text, graph.traits)
