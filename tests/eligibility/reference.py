"""Writes the table of fields and the JSON Schema in docs/ from the code."""

import json
import re
from pathlib import Path

from karpweb.core.policy.schema import GROUPS, json_schema

DOCS = Path(__file__).parents[2] / "docs"


def table_of_fields():
    lines = []
    for title, fields in GROUPS.items():
        lines += [
            "",
            f"### {title}",
            "",
            "| Field | Type | Default | Meaning |",
            "|---|---|---|---|",
        ]
        for field in fields:
            kind = ", ".join(f"`{choice}`" for choice in field.kind.choices) or field.kind.name
            v1, v2 = (json.dumps(each).strip('"') for each in field.defaults)
            default = f"`{v1}`" if v1 == v2 else f"v1: `{v1}`, v2: `{v2}`"
            lines.append(f"| `{field.name}` | {kind} | {default} | {field.help} |")
    return "\n".join(lines)


def generated():
    """What each file should hold."""
    between_marks = r"(<!-- fields: .*? -->).*(<!-- end of fields -->)"
    page = (DOCS / "policies.md").read_text()
    page = re.sub(
        between_marks, lambda m: f"{m[1]}\n{table_of_fields()}\n\n{m[2]}", page, flags=re.S
    )
    schema = json.dumps(json_schema(), indent=2) + "\n"
    return {DOCS / "policies.md": page, DOCS / "policy.schema.json": schema}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
