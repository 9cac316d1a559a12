"""Rewrites the answers in cases.txt with dbt's own. Run it with a Python that has dbt-core."""

import json
import pathlib
import types

from dbt import deprecations
from dbt.clients.jinja import get_rendered
from dbt.context.base import BaseContext, get_context_modules
from dbt_common.clients.jinja import CallableMacroGenerator, extract_toplevel_blocks

HERE = pathlib.Path(__file__).parent
deprecations.warn = lambda *_: None  # modules.itertools warns, which needs a whole invocation.


def context():
    names = {name: getattr(BaseContext, name) for name in ["tojson", "fromjson", "set_strict", "zip_strict"]}
    names |= {"return": BaseContext._return, "set": BaseContext._set, "zip": BaseContext._zip}
    names |= {"modules": get_context_modules(), **json.loads((HERE / "globals.json").read_text())}
    for block in extract_toplevel_blocks((HERE / "macros.sql").read_text(), {"macro", "test"}, False):
        name = ("test_" if block.block_type_name == "test" else "") + block.block_name
        macro = types.SimpleNamespace(name=name, macro_sql=block.full_block)
        names[name] = CallableMacroGenerator(macro, names)
    return names


def answer(mode, template):
    template = template.replace("␊", "\n").replace("␍", "\r")
    try:
        result = get_rendered(template, context(), None, mode == "lenient", mode == "native")
    except BaseException:  # noqa: BLE001 - whatever dbt raises, the recorded answer is "error"
        return "error"
    return json.dumps(result, ensure_ascii=False, separators=(",", ":"))


lines = []
for line in (HERE / "cases.txt").read_text().splitlines():
    mode, _, template = line.partition(": ")
    if not line.startswith("  = "):
        lines.append(line)
    if mode in ("text", "native", "lenient"):
        lines.append("  = " + answer(mode, template))
(HERE / "cases.txt").write_text("\n".join(lines) + "\n")
