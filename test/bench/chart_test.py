"""Runs bench/chart.py as a user does, on made-up times."""

import json
import subprocess
import sys
import unittest
from pathlib import Path
from xml.etree import ElementTree

CHART = Path(__file__).resolve().parents[2] / "bench" / "chart.py"


def draw(rows, version=1):
    run = {"format": "gpubuf-bench", "version": version, "rows": rows,
           "machine": {"card": "A & B", "cores": 2}}
    return subprocess.run([sys.executable, CHART, "/dev/stdin"], input=json.dumps(run),
                          capture_output=True, text=True, timeout=60)


def row(size, seconds):
    return {"name": f"transfer/single/up/cold/{size}B", "bytes": size,
            "results": [{"contender": "gpubuf pageable", "median": seconds},
                        {"contender": "cudaMemcpy pinned", "error": "failed"}]}


class Chart(unittest.TestCase):
    def test_a_larger_and_faster_copy_is_drawn_to_the_right_and_higher(self):
        svg = ElementTree.fromstring(draw([row(1 << 20, 1e-4), row(4096, 1e-5)]).stdout)
        small, large = ((float(dot.get("cx")), float(dot.get("cy")))
                        for dot in svg.findall("{*}circle"))
        self.assertGreater(large[0], small[0])
        self.assertLess(large[1], small[1])

    def test_another_version_and_a_run_without_transfers_are_refused(self):
        self.assertIn("not version 1", draw([row(4096, 1e-5)], version=2).stderr)
        self.assertIn("--group transfer", draw([]).stderr)


unittest.main()
