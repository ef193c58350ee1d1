"""MkDocs hooks that make pages written for the repository work on the site, with the files that they link to."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
_RELATIVE_LINK = re.compile(r"(?<=\]\()[^\s():#]+(?=[)#])")
_CODE = re.compile(r"`[^`\n]+`")


def _vignettes() -> list[str]:
    return sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("vignettes/**/*.md"))


def _target(page: str, link: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), link))


def _on_site(path: str) -> str:
    return "overview.md" if path == "README.md" else path.removeprefix("docs/")  # index.md takes the README's place


def on_config(config: Any) -> None:
    if pages := _vignettes():
        titles = (re.findall(r"(?m)^# (.+)", (ROOT / page).read_text("utf-8"))[0] for page in pages)
        config.nav.insert(-2, {"Worked analyses": [{title: page} for title, page in zip(titles, pages, strict=True)]})


def on_files(files: Files, config: Any) -> None:
    """Add the vignettes, and every file outside docs/ that a page links to."""
    paths = [*(f"docs/{page.src_uri}" for page in files.documentation_pages()), *_vignettes()]
    for path in paths:  # grows as links are found
        if not path.startswith("docs/"):
            files.append(File.generated(config, _on_site(path), abs_src_path=str(ROOT / path)))
        links = _RELATIVE_LINK.findall((ROOT / path).read_text("utf-8")) if path.endswith(".md") else []
        for target in (_target(path, link) for link in links):
            if target not in paths and not target.startswith("..") and (ROOT / target).is_file():
                paths.append(target)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    source = Path(page.file.abs_src_path).relative_to(ROOT).as_posix()
    folder = posixpath.dirname(page.file.src_uri) or "."
    markdown = _RELATIVE_LINK.sub(lambda link: posixpath.relpath(_on_site(_target(source, link[0])), folder), markdown)
    # GitHub needs a bar in a table's code escaped; Python-Markdown would show the backslash.
    return re.sub(r"(?m)^\|.*", lambda row: _CODE.sub(lambda code: code[0].replace(r"\|", "|"), row[0]), markdown)
