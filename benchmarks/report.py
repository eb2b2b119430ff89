"""Prints a suite's table as it grows, and writes it and its chart into the performance page."""

from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")


class Table:
    def __init__(self, suite: str) -> None:
        self.suite = suite
        self.rows: list[tuple[str, ...]] = []
        self.notes: list[str] = []
        # By row and side: the speed-up, and the share of PyTorch's memory.
        self.bars: dict[str, dict[str, tuple[float, float]]] = {}

    def columns(self, *titles: str) -> None:
        self.add(*titles)
        self.add("---", *["--:"] * (len(titles) - 1))

    def add(self, *cells: str) -> None:
        self.rows.append(cells)
        widths = [34, *(max(12, len(title)) for title in self.rows[0][1:])]
        print(line(cells, widths), flush=True)

    def note(self, text: str) -> None:
        self.notes.append(text)
        print(text, flush=True)

    def markdown(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        blocks = ("\n".join(line(row, widths) for row in self.rows), "\n".join(self.notes))
        return "\n\n".join(block for block in blocks if block)

    def write(self, page: Path = PAGE, chart: Path = CHART) -> None:
        """Replaces what stands between the suite's two marks."""
        opening, closing = f"<!-- {self.suite} -->\n", f"<!-- end of {self.suite} -->"
        before, rest = page.read_text(encoding="utf-8").split(opening)
        _, after = rest.split(closing)
        page.write_text(f"{before}{opening}\n{self.markdown()}\n\n{closing}{after}", encoding="utf-8")
        if self.bars:
            draw(self.bars, chart)


def line(cells: tuple[str, ...], widths: list[int]) -> str:
    padded = [cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True)]
    return f"| {' | '.join([cells[0].ljust(widths[0]), *padded])} |"


def draw(bars: dict[str, dict[str, tuple[float, float]]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.38 * len(bars)), layout="constrained")
    titles = ("speed, as a multiple of PyTorch's", "peak memory, as a share of PyTorch's")
    for measure, axes in enumerate(figure.subplots(1, 2, sharey=True)):
        for shift, side in ((-0.2, "C++"), (0.2, "Python")):
            values = [row[side][measure] for row in bars.values()]
            drawn = axes.barh([row + shift for row in range(len(bars))], values, 0.4, label=side)
            axes.bar_label(drawn, fmt="%.2f", padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(titles[measure], fontsize=10)
        axes.set_yticks(range(len(bars)), list(bars))
        axes.set_ylim(len(bars) - 0.4, -0.6)
        axes.margins(x=0.12)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lazulite"}):
        figure.savefig(path, metadata={"Date": None})
