"""Draws docs/speed.svg from the table of headlines in docs/benchmarks.md."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
WIDTH, ROW, PAR, PER_DECADE = 820, 26, 500, 110


def headlines() -> list[tuple[str, str, float]]:
    section = (DOCS / "benchmarks.md").read_text().split("## Headlines")[1].split("\n## ")[0]
    rows = re.findall(r"^\| \[(.+)\]\(.+\) \| (.+) \| ([\d.]+) \|$", section, re.MULTILINE)
    return [(job, peer, float(ratio)) for job, peer, ratio in rows]


def main() -> None:
    rows = headlines()
    height = ROW * (len(rows) + 2)
    parts = [f'<rect width="{WIDTH}" height="{height}" fill="white"/>']
    for number, (job, peer, ratio) in enumerate(rows):
        end, top = PAR + round(math.log10(ratio) * PER_DECADE), ROW * (number + 1) + 10
        colour = "#1f6feb" if ratio >= 1 else "#cf6a1d"
        parts += [
            f'<text x="10" y="{top + 13}">{escape(job)} <tspan fill="#666">against {escape(peer)}</tspan></text>',
            f'<rect x="{min(PAR, end)}" y="{top}" width="{abs(end - PAR)}" height="17" fill="{colour}"/>',
            f'<text x="{max(PAR, end) + 6}" y="{top + 13}">{ratio:g}x</text>',
        ]
    parts += [
        f'<line x1="{PAR}" x2="{PAR}" y1="{ROW}" y2="{height - 8}" stroke="#333"/>',
        f'<text x="{PAR}" y="18" text-anchor="middle" fill="#666">Times as fast, on a log scale</text>',
    ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">'
    (DOCS / "speed.svg").write_text("\n".join([head, *parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
