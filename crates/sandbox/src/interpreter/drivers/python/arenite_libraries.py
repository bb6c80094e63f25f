"""Makes libraries show their pictures as results. Each is adapted when it has just been imported."""

from __future__ import annotations

import os
import sys

import arenite_channel as channel
import arenite_display
import arenite_errors as errors
import arenite_formats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

INLINE_BACKEND = "module://matplotlib_inline.backend_inline"
# Agg, by a name that tells it from a cell's own `matplotlib.use("Agg")`.
PLAIN_BACKEND = "module://matplotlib.backends.backend_agg"

# The driver sets these two if it has IPython.
display: Callable[..., object] = arenite_display.display
has_inline_backend = False

pyplot: Any = None
shown_figures: Any = None


def adapt_matplotlib(matplotlib: Any) -> None:
    # Not through that variable, which programs that a cell starts would inherit.
    if not os.environ.get("MPLBACKEND"):
        matplotlib.rcParams["backend"] = INLINE_BACKEND if has_inline_backend else PLAIN_BACKEND


def adapt_pyplot(module: Any) -> None:
    global pyplot, shown_figures
    if has_inline_backend:
        return
    import weakref

    def show(*_: object, **__: object) -> None:
        """Returns the open figures as results."""
        show_figures()

    pyplot, shown_figures = module, weakref.WeakSet()
    pyplot.show = show


def show_figures(already_shown: object = None) -> None:
    """As in a notebook, they are then closed, unless a cell has chosen a back end."""
    from matplotlib._pylab_helpers import Gcf  # type: ignore[import-not-found]

    figures = [manager.canvas.figure for manager in Gcf.get_all_fig_managers()]
    try:
        for figure in figures:
            is_new = figure not in shown_figures or figure.stale
            shown_figures.add(figure)
            try:
                if is_new and figure is not already_shown:
                    display(figure)
            finally:
                figure.stale = False
    finally:
        if figures and pyplot.get_backend() == PLAIN_BACKEND:
            pyplot.close("all")


def finish_cell(result: object) -> None:
    if pyplot:
        show_figures(already_shown=result)


def adapt_pandas(pandas: Any) -> None:
    # It has this value in a notebook. Elsewhere it drops the columns that do not fit a terminal.
    if pandas.get_option("display.max_columns") == 0:
        pandas.set_option("display.max_columns", 20)


def adapt_pillow(module: Any) -> None:
    import functools

    save = module.Image.save

    @functools.wraps(module.Image.show)
    def show(image: Any, *_: object, **__: object) -> None:
        display(image)

    @functools.wraps(save)
    def save_and_show(image: Any, fp: Any, *arguments: Any, **options: Any) -> None:
        save(image, fp, *arguments, **options)
        # A figure that is saved is shown as a figure.
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        if isinstance(fp, (str, os.PathLike)) and caller not in ("matplotlib", "PIL") and channel.is_open():
            # Raw, so that a mode which PNG lacks does not fail the cell.
            display(arenite_display.formats_of(image), raw=True)

    module.Image.show, module.Image.save = show, save_and_show


def adapt_plotly(module: Any) -> None:
    """Its own renderer for notebooks refuses to work without IPython and nbformat."""
    from plotly.io import base_renderers  # type: ignore[import-not-found]

    class Renderer(base_renderers.ExternalRenderer):  # type: ignore[misc]
        def __init__(self, config: object = None):
            self.config = config

        def render(self, figure: object) -> None:
            display(base_renderers.PlotlyRenderer(self.config).to_mimebundle(figure), raw=True)

    module.renderers["arenite"] = Renderer()
    module.renderers.render_on_display = True
    if not os.environ.get("PLOTLY_RENDERER"):
        module.renderers.default = "arenite"


def adapt_ipython(module: Any) -> None:
    """For an IPython that a cell has installed, or whose shell is broken. With no shell, these print."""
    module.display, module.DisplayHandle = display, arenite_display.DisplayHandle
    module.update_display = lambda value, **options: display(value, update=True, **options)
    module.clear_output = lambda wait=False: arenite_formats.clear(wait)


ADAPTERS = {
    "IPython.display": adapt_ipython,
    "matplotlib": adapt_matplotlib,
    "matplotlib.pyplot": adapt_pyplot,
    "pandas": adapt_pandas,
    "PIL.Image": adapt_pillow,
    "plotly.io._renderers": adapt_plotly,
}


def adapt(module: Any) -> None:
    """A failure here must not fail the import."""
    try:
        ADAPTERS[module.__name__](module)
    except Exception as error:
        arenite_formats.warn(f"{module.__name__} may not show its results: {errors.summary(error)}")
