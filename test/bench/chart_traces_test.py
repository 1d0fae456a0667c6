"""Runs bench/chart_traces.py as a user does, on made-up times."""

import json
import subprocess
import sys
import unittest
from pathlib import Path
from xml.etree import ElementTree

CHART = Path(__file__).resolve().parents[2] / "bench" / "chart_traces.py"


def draw(rows, version=1):
    run = {"format": "gpubuf-bench", "version": version, "rows": rows, "machine": {"card": "A & B"}}
    command = [sys.executable, CHART, "/dev/stdin", "/dev/stdout"]
    return subprocess.run(command, input=json.dumps(run), capture_output=True, text=True)


class Chart(unittest.TestCase):
    def test_bars_are_in_proportion_and_a_name_stays_text(self):
        results = [
            {"contender": "gpubuf", "median": 1e-6, "reserved_over_live": None},
            {"contender": "driver pool", "median": 4e-6},
            {"contender": "RMM pool", "error": "failed"},
        ]
        svg = ElementTree.fromstring(draw([{"name": "alloc/trace/<b>", "results": results}]).stdout)
        ours, drivers = (float(bar.get("width")) for bar in svg.findall("{*}rect")[-2:])
        self.assertEqual(drivers, 4 * ours)
        self.assertIn("<b>", [text.text for text in svg.findall("{*}text")])

    def test_another_version_and_a_run_without_traces_are_refused(self):
        self.assertIn("not version 1", draw([], version=2).stderr)
        self.assertIn("--trace FILE", draw([]).stderr)


unittest.main()
