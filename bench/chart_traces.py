#!/usr/bin/env python3
"""Draws the allocators' time and memory on each trace, as SVG, from the JSON of gpubuf-bench."""

import argparse
import json
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

# The colours stay apart for colour-blind readers.
COLOURS = {
    "gpubuf": "#0072b2",
    "driver pool": "#d55e00",
    "RMM pool": "#009e73",
    "PyTorch expandable": "#999999",
}
# The field, its title, and the factor to the title's unit.
PANELS = [("median", "Allocate and free, us", 1e6), ("reserved_over_live", "Reserved over live", 1)]
PREFIX = "alloc/trace/"
WIDTH, LEFT, TOP, PANEL_WIDTH, LONGEST_BAR, BAR = 900, 140, 90, 380, 310, 13

Traces = dict[str, dict[str, dict[str, float | None]]]  # by trace, contender and field


def text(x: float, y: float, words: str, size: int = 12) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}">{escape(words)}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR - 2}" fill="{colour}"/>'


def chart(traces: Traces, card: str) -> Iterator[str]:
    names = [name for name in COLOURS if any(name in results for results in traces.values())]
    group = BAR * (len(names) + 1)
    height = TOP + group * len(traces)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
    yield 'font-family="sans-serif" fill="#222222"><rect width="100%" height="100%" fill="white"/>'
    yield text(LEFT, 22, f"Real programs' allocations on {card}; shorter is better", 15)
    for i, name in enumerate(names):
        yield bar(LEFT + 170 * i, 36, 25, COLOURS[name]) + text(LEFT + 170 * i + 32, 46, name)
    for i, trace in enumerate(traces):
        yield text(10, TOP + group * (i + 0.45), trace, 14)
    for panel, (field, title, factor) in enumerate(PANELS):
        x = LEFT + panel * PANEL_WIDTH
        bars = [
            (TOP + group * i + BAR * j, COLOURS[name], value * factor)
            for i, results in enumerate(traces.values())
            for j, name in enumerate(names)
            if (value := results.get(name, {}).get(field))
        ]
        yield text(x, TOP - 12, title, 14)
        for y, colour, value in bars:
            length = LONGEST_BAR * value / max(most for _, _, most in bars)
            yield bar(x, y, length, colour) + text(x + length + 5, y + 10, f"{value:.2f}", 11)
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="written by gpubuf-bench --json")
    parser.add_argument("svg", type=Path)
    options = parser.parse_args()
    try:
        run = json.loads(options.json.read_bytes())
        if (run["format"], run["version"]) != ("gpubuf-bench", 1):
            raise ValueError("its format or version is another")
        traces = {
            row["name"].removeprefix(PREFIX): {each["contender"]: each for each in row["results"]}
            for row in run["rows"]
            if row["name"].startswith(PREFIX)
        }
        if not traces:
            sys.exit(f"{options.json}: no {PREFIX} row to draw; run with --trace FILE")
        options.svg.write_text("\n".join(chart(traces, run["machine"]["card"])) + "\n", "utf-8")
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
    except (KeyError, TypeError, ValueError) as error:
        sys.exit(f"{options.json}: this is not version 1 of gpubuf-bench's JSON: {error}")


if __name__ == "__main__":
    main()
