"""Render the API reference from the docstrings: `python tools/api_reference.py OUTPUT_DIRECTORY`."""

import re
import sys
from pathlib import Path

import pdoc.doc
import pdoc.render

import nearkin

PUBLIC_MODULES = ("nearkin", "nearkin.families", "nearkin.theory", "nearkin.predicates", "nearkin.spark")
# The module path before a class name, such as "nearkin.io.source." in "nearkin.io.source.Files".
MODULE_PREFIX = re.compile(r"\b(nearkin(?:\.[a-z_]+)+)\.(?=[A-Z])")
# The same in a highlighted signature, where each token is an element. pdoc has already replaced public names by links.
HIGHLIGHTED_MODULE_PREFIX = re.compile(
    r'<span class="n">nearkin(?:</span><span class="o">\.</span><span class="n">[a-z_]+)+'
    r'</span><span class="o">\.</span>'
)


def is_documented(attribute: pdoc.doc.Doc) -> bool:
    """Return whether nearkin defines `attribute`, and it is a constructor or has a docstring."""
    module_name, _ = attribute.taken_from
    return module_name.startswith("nearkin") and (attribute.name == "__init__" or bool(attribute.docstring))


def load_module(name: str) -> pdoc.doc.Module:
    """Load the documentation of module `name`. A class lists the members that it inherits from nearkin as its own."""
    module = pdoc.doc.Module.from_name(name)
    for member in module.members.values():
        if isinstance(member, pdoc.doc.Class):
            member.own_members = [attribute for attribute in member.members.values() if is_documented(attribute)]
            member.inherited_members = {}
            member.bases = [
                (base.__module__, base.__qualname__, base.__name__)
                for base in member.obj.__bases__
                if base.__name__ in module.members or issubclass(base, BaseException)
            ]
    return module


def remove_private_prefixes(page: str) -> str:
    """Return `page` with each class of a private module named without its module path."""
    page = HIGHLIGHTED_MODULE_PREFIX.sub("", page)
    return MODULE_PREFIX.sub(lambda match: match[0] if match[1] in PUBLIC_MODULES else "", page)


def write_reference(output_directory: Path) -> None:
    """Write a page for each of `PUBLIC_MODULES`, an index page and a search index to `output_directory`."""
    # pdoc reads the module's `__dict__`, where the lazy `nearkin/__init__.py` stores nothing.
    vars(nearkin).update({name: getattr(nearkin, name) for name in nearkin.__all__})
    pdoc.render.configure(docformat="google", show_source=False, footer_text=f"nearkin {nearkin.__version__}")
    modules = {name: load_module(name) for name in PUBLIC_MODULES}
    modules["nearkin"].submodules = [module for name, module in modules.items() if name != "nearkin"]
    pages = {
        f"{name.replace('.', '/')}.html": pdoc.render.html_module(module, modules) for name, module in modules.items()
    }
    pages["index.html"] = pdoc.render.html_index(modules)
    pages["search.js"] = pdoc.render.search_index(modules)
    for file_name, content in pages.items():
        path = output_directory / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(remove_private_prefixes(content), encoding="utf-8")


if __name__ == "__main__":
    write_reference(Path(sys.argv[1]))
