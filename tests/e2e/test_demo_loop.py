"""The demo's second and third acts, as a user runs them."""

import os
import re
import subprocess
import sys

LINE = re.compile(
    r"^(\w[\w ]+?) +(Binpack|Spread) +([\d. ]{19}) +(\d+)%\D+(\d+)ms[ !]+(-?\d+)%\D+([\d.]+)", re.M
)


def play(act, tmp_path):
    env = {**os.environ, "TMPDIR": str(tmp_path), "COLUMNS": "80", "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "extender", "demo", "--act", act]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert list(tmp_path.iterdir()) == []
    return done


def test_an_incident_from_the_miss_to_the_recovery(tmp_path):
    output = play("3", tmp_path).stdout
    rows = dict(re.findall(r"^ (Placed|Surge|Cooled) +(.*)$", output, re.M))
    loads = {title: list(map(int, re.findall(r"(\d+)%", row))) for title, row in rows.items()}
    assert max(loads["Placed"]) <= 80 < loads["Surge"][0]
    assert (max(loads["Cooled"]) <= 80, sum(loads["Cooled"])) == (True, sum(loads["Surge"]))
    words = " ".join(output.split())
    assert "contention on s1. The likeliest cause is search/crawler" in words
    assert "Its replacement was Ready first" in words


def test_the_peak_that_defeats_binpack_is_harmless_after_the_switch(tmp_path):
    done = play("2", tmp_path)
    table = {}
    for title, strategy, pods, *figures in LINE.findall(done.stdout):
        counts = [int(count) for count in pods.split() if count != "."]
        hottest, p99, budget, attainment = map(float, figures)
        assert sum(counts) == 24
        # A node has 4 cores and a background of 10%, and a pod uses 560m in a sale, else 400m.
        assert hottest == 10 + max(counts) * (14 if "sale" in title.lower() else 10)
        table[title] = strategy, p99 <= 150, attainment >= 0.95
        assert budget <= 20 or title in ("Quiet", "Sale")
    assert table == {
        "Quiet": ("Binpack", True, True),
        "Sale": ("Binpack", False, False),
        "Drain held": ("Binpack", True, False),
        "Rolled out": ("Spread", True, True),
        "Same sale": ("Spread", True, True),
    }, done.stdout
    words = " ".join(done.stdout.split())
    assert "SLO checkout switched from Binpack to Spread" in words
    assert re.search(r"denied the request: SLO checkout has \S+% of its error budget left", words)
    assert "A model, not a measurement" in words
    assert max(map(len, done.stdout.splitlines())) <= 80
