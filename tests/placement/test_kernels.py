"""The kernels agree with the plain Python rules, and refuse arguments that would take them out of bounds."""

import math
import os
import random
import re
import subprocess
from collections import Counter

import numpy as np
import pytest

from bench import reference
from extender._native import kernels
from extender.evaluation.demand import Demand, Scorer, Verdict
from extender.evaluation.evaluator import Evaluator
from extender.state.profiles import Forecast
from extender.state.table import NodeTable

ZONES = 4


def random_day(rng, unit, most):
    return np.array([unit * rng.randrange(most) for _ in range(24)], float)


def random_table(rng, size):
    """Amounts are coarse, so that ties and loads exactly at a ceiling are common."""
    table = NodeTable(size)
    for row in range(size):
        for resource, unit in enumerate((100, 2**28)):
            cell = resource, row
            table.allocatable[cell] = unit * rng.choice([0] + [20, 40, 80] * 10)
            table.measured[cell] = unit * rng.choice([0, 2, rng.randrange(45)])
            table.departed[cell] = unit * rng.choice([0, 0, rng.randrange(10)])
            table.sampled_at[cell] = rng.choice([-math.inf, 99, 100, 150, 150, 150])
            table.in_flight[cell] = unit * rng.choice([0, 0, rng.randrange(10)])
            table.starting[cell] = unit * rng.choice([0, 0, rng.randrange(20)])
            table.estimated[cell] = table.in_flight[cell] + unit * rng.randrange(25)
            table.non_zero_requested[cell] = unit * rng.randrange(45)
            table.ceiling[cell] = rng.choice([math.inf, 0.75, 0.8, 0.5])
            if rng.random() < 0.5:
                table.forecast_pods[cell] = 1
                table.forecast_now[cell] = unit * rng.randrange(30)
                table.forecast[row, resource] = random_day(rng, unit, rng.choice([1, 10, 40]))
        table.signal_over_at[row] = rng.choice([-math.inf] * 6 + [99, 100])
        table.signals_at[row] = rng.choice([math.inf] * 4 + [99, 100])
        table.weighted[row] = rng.choice([0, 0, 2, 7]) * table.estimated[0, row]
        table.exclusive[row] = rng.choice([0, 0, 0, 1000])
        table.strict_pods[row] = rng.choice([0, 0, 1])
        table.workload_pods[row] = 1
        table.zone[row] = rng.randrange(ZONES)
    return table


def random_demand(rng, size):
    def amounts():
        return 100 * rng.choice([1, 3, 5, 13, 26, 35]), 2**28 * rng.choice([1, 1, 4, 28])

    zones = [Verdict.NO_ZONE, *rng.choices([Verdict.PASS, Verdict.PASS, Verdict.ZONE_CAP], k=ZONES - 1)]
    return Demand(
        estimate=amounts(),
        request=amounts(),
        ceiling=(rng.choice([0.75, 0.8]), rng.choice([0.75, 0.8])),
        relax_limit=(0.95, 0.9),
        fresh_since=100.0,
        reject_stale=rng.random() < 0.3,
        exempt=rng.random() < 0.1,
        may_relax=rng.random() < 0.5,
        by_request=rng.random() < 0.2,
        zone_cap=None,
        zone_verdicts=rng.choice([bytes(ZONES), bytes(zones)]),
        scorer=rng.choice(list(Scorer)),
        zone_weight=rng.choice([0, 0.001, 0.25]),
        node_weight=rng.choice([0, 0.15]),
        siblings_per_zone=np.array(rng.choices(range(4), k=ZONES), np.int32),
        siblings_per_row={rng.randrange(size): rng.randint(1, 3) for _ in range(rng.randrange(6))},
        forecasts=tuple(
            rng.choice([None, Forecast(np.float32(random_day(rng, unit, 9)).tobytes(), 0)])
            for unit in (100, 2**28)
        ),
        risk_weight=rng.choice([0, 1, 1, 8]),
        weighted_size=rng.choice([0, 1500, 1e9]),
        is_replacement=rng.random() < 0.3,
        may_waive=True,
    )


@pytest.mark.parametrize("seed", range(4))
def test_kernels_agree_with_the_python_rules(seed):
    rng, seen = random.Random(seed), Counter()
    for _ in range(60):
        table = random_table(rng, 24)
        for _ in range(20):
            demand = random_demand(rng, 24)
            rows = np.array(rng.choices(range(-1, 24), k=rng.choice([0, 1, 2, 3, 30, 150])), np.int32)
            nodes = [reference.plain_node(table, row) for row in rows.tolist()]
            evaluator = Evaluator(table, demand)

            verdicts, expected = evaluator.verdicts(rows), reference.filter_nodes(nodes, demand)

            assert verdicts.tolist() == expected
            assert evaluator.scores(rows, verdicts).tolist() == reference.score_nodes(nodes, expected, demand)
            seen.update(expected)
    assert set(seen) == {verdict for verdict in Verdict if verdict <= Verdict.CEILING} | {Verdict.NODE_SIGNAL}


def test_a_row_outside_the_table_is_an_error():
    rng = random.Random(0)
    with pytest.raises(IndexError, match="outside the node table"):
        Evaluator(random_table(rng, 4), random_demand(rng, 4)).verdicts(np.array([4], np.int32))


def test_a_zone_outside_the_demand_is_an_error():
    rng = random.Random(0)
    table = random_table(rng, 4)
    table.zone[0] = ZONES
    with pytest.raises(IndexError, match="zone"):
        Evaluator(table, random_demand(rng, 4)).verdicts(np.array([0], np.int32))


def test_an_output_of_another_length_is_an_error():
    rng = random.Random(0)
    table, rows = random_table(rng, 4), np.arange(4, dtype=np.int32)
    with pytest.raises(ValueError, match="one output for each row"):
        kernels.filter_rows(table.columns, random_demand(rng, 4), rows, np.empty(3, np.uint8))


def test_the_hours_are_vectorised_and_avx_is_only_in_functions_that_the_loader_chooses():
    listing = subprocess.run(["objdump", "-d", kernels.__file__], capture_output=True, text=True, check=True)
    functions = dict(re.findall(r"<([^>\n]+)>:\n(.*?)(?:\n\n|\Z)", listing.stdout, re.DOTALL))
    portable = "".join(code for name, code in functions.items() if ".avx2" not in name)
    assert not re.search(r"%[yz]mm|\tv\w+\s.*%xmm", portable)
    # A debug build is not optimised that far. Nothing but the hours is multiplied this often.
    if os.environ.get("SLO_EXTENDER_DEBUG") != "1":
        assert len(re.findall(r"\bmulpd\b|\bfmul\b.*\.2d", portable)) >= 24
        for name, code in functions.items():
            if name.endswith("weigh_risks.avx2"):
                assert re.search(r"vmulpd.*%ymm", code)
