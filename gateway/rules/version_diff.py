"""What changed from one version of a prompt to another."""

import difflib
import json

from gateway.model.version import Content


def diff(old_name: str, old: Content, new_name: str, new: Content) -> str:
    """In the unified format. Empty if nothing did."""
    return "\n".join(difflib.unified_diff(_lines(old), _lines(new), old_name, new_name, lineterm=""))


def _lines(content: Content) -> list[str]:
    settings = {"model": content.model, **content.parameters, "stop": content.stop or None}
    settings |= {f"{api}.{name}": value for api, fields in content.fields.items() for name, value in fields.items()}
    lines = []
    for name in sorted(name for name, value in settings.items() if value is not None):
        lines += f"{name}: {json.dumps(settings[name], indent=2, ensure_ascii=False)}".split("\n")
    for role, text in (("system", content.system), *content.messages):
        if text:
            lines += [f"{role}:", *(f"  {line}" for line in text.split("\n"))]
    return lines
