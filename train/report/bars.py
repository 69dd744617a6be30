"""comparison.png: the paper's bar chart, as a file to put in a document."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure


def chart(machines: Sequence[str], methods: Mapping[str, Sequence[Sequence[float] | None]]) -> Figure:
    """Each method has, per machine, AUC and pAUC and then their spreads, or None."""
    figure = Figure((13, 4.2), dpi=110)
    axes = figure.subplots(1, 2, gridspec_kw={"left": 0.06, "right": 0.98, "bottom": 0.2, "top": 0.93})
    width = 0.8 / len(methods)
    for metric, (panel, title) in enumerate(zip(axes, ("AUC (%)", "pAUC (%)"), strict=True)):
        for number, (method, cells) in enumerate(methods.items()):
            means, spreads = (
                100 * np.array([(cell[metric], cell[metric + 2]) if cell else (np.nan, 0) for cell in cells]).T
            )
            x = np.arange(len(machines)) - 0.4 + (number + 0.5) * width
            panel.bar(x, means, width, yerr=spreads, label=method, error_kw={"linewidth": 0.8})
        panel.axhline(50, color="black", linewidth=0.6, linestyle="--")
        panel.set_xticks(range(len(machines)), machines, parse_math=False, fontsize=9)
        panel.set(title=title, ylim=(0, 100))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="lower center", ncols=min(len(methods), 7), frameon=False)
    return figure
