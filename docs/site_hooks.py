"""Hooks for MkDocs. The site keeps the repository's layout, so that the same links work in both.

It holds the README, the pages under docs/, and whatever they link to. The menu has the order of the README's links.
"""

import os
import pathlib
import re

from mkdocs.structure.files import File, Files

ROOT = pathlib.Path(__file__).resolve().parent.parent
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def _name(path):
    return pathlib.Path(os.path.relpath(path, ROOT)).as_posix()


def _targets(page):
    """The files and folders of the repository that a page links to. MkDocs reports any other link."""
    paths = [(page.parent / link).resolve() for link in LINK.findall(page.read_text(encoding="utf-8"))]
    return [path for path in paths if path.exists() and ROOT in path.parents]


def _pages():
    readme = ROOT / "README.md"
    # The table of pages ends the README, so a page's last link gives its place.
    linked = list(dict.fromkeys(reversed(_targets(readme))))[::-1]
    pages = [readme, *linked, *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("*.md"))]
    return [page for page in dict.fromkeys(pages) if page.suffix == ".md"]


def on_config(config):
    config.nav = [_name(page) for page in _pages()]


def on_files(files, config):
    paths = {path for page in _pages() for path in (page, *_targets(page))}
    listings = []
    for folder in [path for path in paths if path.is_dir()]:
        inside = sorted(path for path in folder.iterdir() if path.is_file())
        text = "".join([f"# {_name(folder)}\n\n", *(f"- [{path.name}]({path.name})\n" for path in inside)])
        listings.append(File.generated(config, f"{_name(folder)}/index.md", content=text))
        paths.update(inside)
    ours = [File(_name(path), str(ROOT), config.site_dir, False) for path in sorted(paths) if path.is_file()]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *ours, *listings])


def on_page_markdown(markdown, page, **_):
    folder = (ROOT / page.file.src_uri).parent
    return LINK.sub(
        lambda link: f"{link[0].rstrip('/')}/index.md" if (folder / link[0]).is_dir() else link[0], markdown
    )
