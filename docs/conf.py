"""Sphinx configuration."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # for gallery_hooks

project = "posfn"
release = metadata.version("posfn")

extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_show_copyright = False
smartquotes = False  # An option such as "auto" must be fit to copy.
default_role = "py:obj"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give the types.
autosummary_generate = False
numpydoc_show_class_members = False  # autodoc lists them.

plot_formats = [("png", 130)]
plot_html_show_formats = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"_common\.py",
    "filename_pattern": r"(?<!dask_search)\.py$",  # That one starts a cluster, and draws nothing.
    "within_subsection_order": "gallery_hooks.position",
    "reset_argv": "gallery_hooks.arguments",
    "image_scrapers": ("gallery_hooks.saved_pictures",),
    "abort_on_example_error": True,
    "notebook_extensions": set(),  # The examples parse a command line, which a notebook lacks.
    "download_all_examples": False,
    "write_computation_times": False,
}


def _skip_metadata_routing(app, what, name, obj, skip, options):
    # scikit-learn adds these methods, and their docstrings link into its own manual.
    routing = name == "get_metadata_routing" or (name.startswith("set_") and "_request" in name)
    return True if routing else None


def setup(app):
    """Register the hook with Sphinx."""
    app.connect("autodoc-skip-member", _skip_metadata_routing)
