"""Sphinx configuration."""

from importlib import metadata

project = "posfn"
release = metadata.version("posfn")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "py:obj"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give the types.
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_ivar = True


def _skip_metadata_routing(app, what, name, obj, skip, options):
    # scikit-learn adds these methods, and their docstrings link into its own manual.
    routing = name == "get_metadata_routing" or (name.startswith("set_") and "_request" in name)
    return True if routing else None


def setup(app):
    """Register the hook with Sphinx."""
    app.connect("autodoc-skip-member", _skip_metadata_routing)
