"""A Griffe extension that lays docstrings out for the site: arguments as a list, and examples as code."""

import re
from collections.abc import Callable
from typing import Any

import griffe

_ARGUMENTS = re.compile(r"(\w+(?:, \w+)*): (.*)")


def _as_markdown(paragraph: str, is_argument: Callable[[str], bool]) -> str:
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    lines, in_list = [], False
    for line in paragraph.splitlines():
        entry = _ARGUMENTS.fullmatch(line)
        if entry and is_argument(entry[1].split(", ")[0]):
            names = entry[1].split(", ")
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
            takes_any = any(each.kind is griffe.ParameterKind.var_keyword for each in obj.parameters)
            is_argument = str.isidentifier if takes_any else obj.parameters.__contains__
            paragraphs = obj.docstring.value.split("\n\n")
            obj.docstring.value = "\n\n".join(_as_markdown(each, is_argument) for each in paragraphs)
