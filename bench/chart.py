#!/usr/bin/env python3
"""Draws bandwidth against size, as SVG, from the JSON of gpubuf-bench."""

import argparse
import json
import math
import sys
from html import escape
from pathlib import Path

# Contender, colour and dashes. The colours stay apart for colour-blind readers.
SERIES = [("gpubuf pageable", "#0072b2", "none"),
          ("cudaMemcpy pageable", "#d55e00", "none"),
          ("cudaMemcpy pinned", "#555555", "5 4")]
PANELS = [("up", "Host to device"), ("down", "Device to host")]
WIDTH, HEIGHT = 900, 400
PLOT_WIDTH, LEFT, GAP, TOP, BOTTOM = 380, 55, 55, 85, 345


def curves(run, direction, cache, min_bytes):
    """{contender: [(bytes, GB/s), ...]}, by size."""
    prefix = f"transfer/single/{direction}/{cache}/"
    found = {name: [] for name, _, _ in SERIES}
    for row in sorted(run["rows"], key=lambda row: row["bytes"]):
        if row["name"].startswith(prefix) and row["bytes"] >= min_bytes:
            for result in row["results"]:
                if result["contender"] in found and result.get("median"):
                    speed = row["bytes"] / result["median"] / 1e9
                    found[result["contender"]].append((row["bytes"], speed))
    return found


def size_label(exponent):
    return f"{2 ** (exponent % 10)} {['B', 'KiB', 'MiB', 'GiB'][exponent // 10]}"


def text(x, y, words, anchor="middle", size=12):
    return (f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}">'
            f"{escape(words)}</text>")


def line(points, colour, dashes="none", width=2):
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return (f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}" '
            f'stroke-dasharray="{dashes}"/>')


def panel(left, title, found, exponents, speeds):
    def x(size):
        span = max(exponents[-1] - exponents[0], 1)
        return left + PLOT_WIDTH * (math.log2(size) - exponents[0]) / span

    def y(speed):
        return BOTTOM - (BOTTOM - TOP) * speed / speeds[-1]

    yield text(left + PLOT_WIDTH / 2, TOP - 12, f"{title}, GB/s", size=14)
    yield text(left + PLOT_WIDTH / 2, BOTTOM + 40, "Size of the copy")
    for speed in speeds:
        yield line([(left, y(speed)), (left + PLOT_WIDTH, y(speed))], "#dddddd", width=1)
        yield text(left - 8, y(speed) + 4, f"{speed:g}", anchor="end")
    for exponent in exponents[::-math.ceil(len(exponents) / 7)]:
        yield text(x(2 ** exponent), BOTTOM + 18, size_label(exponent))
    for name, colour, dashes in SERIES:
        points = [(x(size), y(speed)) for size, speed in found[name]]
        yield line(points, colour, dashes)
        yield from (f'<circle cx="{cx:.1f}" cy="{cy:.1f}" r="2.5" fill="{colour}"/>'
                    for cx, cy in points)


def speed_ticks(fastest):
    unit = 10 ** math.floor(math.log10(fastest / 7))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 7 >= fastest)
    return [step * i for i in range(math.ceil(fastest / step) + 1)]


def chart(run, cache, min_bytes):
    if not isinstance(run, dict) or (run.get("format"), run.get("version")) != ("gpubuf-bench", 1):
        raise ValueError("this is not version 1 of gpubuf-bench's JSON")
    panels = [curves(run, direction, cache, min_bytes) for direction, _ in PANELS]
    points = [point for found in panels for curve in found.values() for point in curve]
    if not points:
        raise ValueError(f"no transfer/single/*/{cache} row to draw; run --group transfer")
    sizes, speeds = zip(*points)
    exponents = range(math.floor(math.log2(min(sizes))), math.ceil(math.log2(max(sizes))) + 1)

    machine = run["machine"]
    yield (f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
           'font-family="sans-serif" fill="#222222">')
    yield f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>'
    yield text(WIDTH / 2, 22, f"{machine['card']}, {machine['cores']} cores, host memory {cache} "
               "in the CPU's cache", size=15)
    for i, (name, colour, dashes) in enumerate(SERIES):
        yield line([(180 + 195 * i, 42), (205 + 195 * i, 42)], colour, dashes)
        yield text(212 + 195 * i, 46, name, anchor="start")
    for i, ((_, title), found) in enumerate(zip(PANELS, panels)):
        yield from panel(LEFT + i * (PLOT_WIDTH + GAP), title, found, exponents,
                         speed_ticks(max(speeds)))
    yield "</svg>"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="written by gpubuf-bench --json")
    parser.add_argument("svg", type=Path, nargs="?", help="default: standard output")
    parser.add_argument("--cache", choices=["cold", "hot"], default="cold")
    parser.add_argument("--min-bytes", type=int, default=4096, help="default: %(default)s")
    options = parser.parse_args()
    try:
        run = json.loads(options.json.read_bytes())
        svg = "\n".join(chart(run, options.cache, options.min_bytes)) + "\n"
        if options.svg:
            options.svg.write_text(svg, encoding="utf-8")
        else:
            sys.stdout.write(svg)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
    except KeyError as error:
        sys.exit(f"{options.json}: the field {error} is missing")
    except ValueError as error:
        sys.exit(f"{options.json}: {error}")


if __name__ == "__main__":
    main()
