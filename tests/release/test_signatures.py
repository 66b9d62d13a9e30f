"""Every call that a release accepted still binds the same way. A default may change."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest

PINS = {
    f"{path.parent.name}/{name}": signature
    for path in sorted(Path(__file__).parent.glob("format_*/signatures.json"))
    for name, signature in json.loads(path.read_text()).items()
}


def parse(text):
    scope = {}
    exec(f"def function{text}: ...", scope)
    return inspect.signature(scope["function"])


def breaks(released, current):
    """List the changes that break a released call, or the rule that additions are keyword-only."""
    old, new = released.parameters, current.parameters

    def positional(parameters):
        return [name for name, p in parameters.items() if p.kind < p.KEYWORD_ONLY]

    faults = [] if positional(old) == positional(new) else ["the positional arguments differ"]
    for name, was in old.items():
        if name not in new or new[name].kind != was.kind:
            faults.append(f"{name} is gone, or is passed differently")
        elif was.default is not was.empty and new[name].default is was.empty:
            faults.append(f"{name} has lost its default")
    for name, added in new.items():
        if name not in old and added.default is added.empty and added.kind != added.VAR_KEYWORD:
            faults.append(f"{name} is new and has no default")
    return faults


@pytest.mark.parametrize("pin", PINS)
def test_released_calls_still_bind(pin):
    name = pin.partition("/")[2]
    value = pkgutil.resolve_name(name)
    module, _, member = name.partition(":")
    assert member.partition(".")[0] in pkgutil.resolve_name(module).__all__
    if PINS[pin]:
        assert breaks(parse(PINS[pin]), inspect.signature(value)) == []


@pytest.mark.parametrize(
    ("current", "allowed"),
    [
        ("(a, b=1, *, new=0, c=2)", True),
        ("(a=None, b=1, *, c=2)", True),
        ("(a, b=1, *, c=3)", True),
        ("(a, b=1)", False),
        ("(a, renamed=1, *, c=2)", False),
        ("(b=1, a=None, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(a, b=1, new=0, *, c=2)", False),
        ("(a, b=1, *, c=2, new)", False),
    ],
)
def test_the_pin_allows_only_compatible_changes(current, allowed):
    assert (not breaks(parse("(a, b=1, *, c=2)"), parse(current))) == allowed
