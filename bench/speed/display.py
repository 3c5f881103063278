"""Figures as Markdown tables and as a chart."""

import statistics
from collections.abc import Mapping
from pathlib import Path

#: For each row, the figure of each peer that has one.
Figures = Mapping[str, Mapping[str, float]]


def peers_of(figures: Figures) -> list[str]:
    return list(dict.fromkeys(peer for row in figures.values() for peer in row))


def with_mean(figures: Figures) -> Figures:
    complete = [peer for peer in peers_of(figures) if all(peer in row for row in figures.values())]
    means = {peer: statistics.geometric_mean(row[peer] for row in figures.values()) for peer in complete}
    return {**figures, "geometric mean": means}


def print_table(title: str, figures: Figures, style: str) -> None:
    peers = peers_of(figures)
    rows = [[title, *peers]]
    rows += [
        [name, *(style.format(row[peer]) if peer in row else "" for peer in peers)] for name, row in figures.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    for first, *others in rows:
        print("|", " | ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]), "|")
    print(flush=True)


def draw_chart(speed_ups: Mapping[str, Figures], path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    chart = Figure(figsize=(10, 3 * len(speed_ups)), layout="constrained")
    colours: dict[str, str] = {}
    for axes, (title, figures) in zip(
        chart.subplots(len(speed_ups), squeeze=False)[:, 0], speed_ups.items(), strict=True
    ):
        peers = peers_of(figures)
        width = 0.8 / len(peers)
        for index, peer in enumerate(peers):
            places = [row + (index - (len(peers) - 1) / 2) * width for row in range(len(figures))]
            heights = [row.get(peer, 0) for row in figures.values()]
            axes.bar(places, heights, width, label=peer, color=colours.setdefault(peer, f"C{len(colours)}"))
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_xticks(range(len(figures)), list(figures))
        axes.set(title=title, ylabel="times eager's speed")
        axes.legend(ncols=len(peers), frameon=False, loc="upper left")
        axes.margins(y=0.2)
    chart.savefig(path)
