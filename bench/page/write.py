"""usage: write.py RESULTS

Writes docs/benchmarks.md and its plots: template.md, with each {PLACE} replaced by its figures.
"""

import json
import sys
from pathlib import Path

import sections
from drawing import Plots

HERE = Path(__file__).resolve().parent
DOCS = HERE.parents[1] / "docs"


def main(results: Path) -> None:
    plots = Plots(DOCS / "plots")
    texts = {}
    for place, (part, describe) in sections.BY_PLACE.items():
        file = results / f"{part}.json"
        if not file.exists():
            texts[place] = f"**This has not been measured.** `bench/run.sh {part}` measures it."
            continue
        measured = json.loads(file.read_text())
        origin = f"`bench/run.sh {part}`, on {measured['hardware']}."
        texts[place] = "\n\n".join([*describe(place, measured["figures"], plots), origin])
    notice = "<!-- Written by `bench/run.sh page` from bench/page/template.md. -->\n"
    page = (HERE / "template.md").read_text().format_map(texts)
    (DOCS / "benchmarks.md").write_text(notice + page)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
