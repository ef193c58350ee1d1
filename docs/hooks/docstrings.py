"""A Griffe extension that lays docstrings out for the site: arguments as a list, and examples as code."""

import re
from typing import Any

import griffe

_ARGUMENTS = re.compile(r"(\w+(?:, \w+)*): (.*)")


def _as_markdown(paragraph: str, parameters: set[str]) -> str:
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    lines, in_list = [], False
    for line in paragraph.splitlines():
        entry = _ARGUMENTS.fullmatch(line)
        if entry and parameters.intersection(names := entry[1].split(", ")):
            lines += [""] * (not in_list) + [f"- {', '.join(f'**`{name}`**' for name in names)}: {entry[2]}"]
            in_list = True
        elif in_list and not line.startswith(" "):
            lines += ["", line]
            in_list = False
        else:
            lines.append(line)
    return "\n".join(lines)


class Layout(griffe.Extension):
    def on_object(self, *, obj: Any, **_: Any) -> None:
        if obj.docstring and (obj.is_function or obj.is_class):
            parameters = {each.name for each in obj.parameters}
            paragraphs = obj.docstring.value.split("\n\n")
            obj.docstring.value = "\n\n".join(_as_markdown(each, parameters) for each in paragraphs)
