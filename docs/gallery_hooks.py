"""How sphinx-gallery orders the examples, runs them, and finds the pictures that they save."""

from os.path import relpath
from pathlib import Path

from sphinx_gallery.scrapers import figure_rst

ORDER = [
    "overview",
    "quick_start",
    "counts",
    "rain_intervals",
    "rain_chances",
    "survival",
    "forecast",
    "dose_response",
    "growth_chart",
    "monotone_prices",
    "pricing",
    "bounded_density",
    "event_rate",
    "variance_curve",
    "three_cones",
    "global_minimum",
    "lyapunov",
    "bellman_bound",
    "covariance_field",
    "path_validation",
    "four_rooms",
    "nonnegative_values",
    "paper_figures",
]
QUICK = {"paper_figures"}  # Too slow in full for every build.


def position(filename):
    """Place an example in the gallery; unlisted ones come last."""
    name = Path(filename).stem
    return ORDER.index(name) if name in ORDER else len(ORDER)


def arguments(gallery_conf, script_vars):
    """Return an example's command line."""
    script = Path(script_vars["src_file"])
    output = relpath(_output(script_vars), script.parent)  # Relative, since the page prints it.
    return ["--output", output, *(["--quick"] if script.stem in QUICK else [])]


def saved_pictures(block, script_vars, gallery_conf):
    """Move an example's pictures into the gallery, by name, and return the markup to show them."""
    saved = sorted(_output(script_vars).glob("*.png"))
    moved = [path.replace(next(script_vars["image_path_iterator"])) for path in saved]
    # One call each, because sphinx-gallery would shrink several to fit side by side.
    return "".join(figure_rst([str(path)], gallery_conf["src_dir"]) for path in moved)


def _output(script_vars):
    return Path(script_vars["target_file"]).with_suffix("")
