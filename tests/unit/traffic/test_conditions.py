import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slipway.traffic.condition_mistakes import likely_mistake
from slipway.traffic.conditions import ConditionError, check_condition, holds
from slipway.traffic.graph import as_document

DOCUMENT = {
    "source": "client",
    "nothing": None,
    "a.b": 1,
    "0": "zero",
    "instances": [
        {"intval": 3, "strval": "the-red-server-1", "tags": ["x", "y"], "ok": False},
        {"intval": 11.5, "strval": "a*[b]", "tags": [], "ok": True},
    ],
    "predictions": [0, 2, "cat"],
}
# Each answer is that of GJSON 1.18.0, which KServe's router uses.
CASES = {
    "source": True,
    "nothing": True,
    "absent": False,
    "source.length": False,
    r"a\.b": True,
    "a.b": False,
    "0": True,
    "instances.1.intval": True,
    "instances.2": False,
    "instances.#": True,
    "source.#": False,
    "instances.#.absent": True,
    "instances.#(intval>10)": True,
    "instances.#(intval>11.5)": False,
    "instances.#( intval >= 11.5 )": True,
    "instances.#(intval==3).tags.1": True,
    "instances.#(intval!=3).tags.0": False,
    "instances.#(strval%*red-server*)": True,
    'instances.#(strval%"red-server*")': False,
    'instances.#(strval!%"*")': False,
    'instances.#(strval%"a?[b]")': True,
    r"instances.#(strval%a\**)": True,
    r"instances.#(strval%t\**)": False,
    "instances.#(intval%*)": False,
    "instances.#(ok==true)": True,
    "instances.#(tags)": True,
    "instances.#(absent!=1)": False,
    "instances.#(tags.#>1)": True,
    "instances.#(tags.#>2)": False,
    'instances.#(tags.#(=="y"))': True,
    "predictions.#(==2)": True,
    "predictions.#(=1)": False,
    'predictions.#(=="cat")': True,
    "[@this].#(source==client)": True,
    "[@this].#(source==server)": False,
    "[@this].#(nothing==null)": False,
    "[@this].#(predictions.1>1)": True,
    "@this": True,
    "@this.source": True,
    "@this.absent": False,
}


@pytest.mark.parametrize(("condition", "expected"), CASES.items())
def test_a_condition_holds_when_its_path_exists(condition, expected):
    check_condition(condition)
    assert holds(condition, as_document(b"\n " + json.dumps(DOCUMENT, indent=1).encode())) is expected


@pytest.mark.parametrize("document", [b'{"\xff": 1}', b'{"a": ["\xff"]}'])
def test_no_condition_holds_for_a_string_that_is_not_unicode(document):
    assert not holds("a.#(!=x)", as_document(document))


REFUSED = {
    "instances|0": "a pipe at character 10",
    "inst*": "a wildcard",
    "instances.@reverse": "a modifier",
    "instances.#[intval>10]": "an old form",
    "[a,b]": "a multipath",
    "{a,b}": "a multipath",
    "!true": "a literal",
    "source==client": "outside `#(...)`",
    "instances.#>1": "outside `#(...)`",
    "instances.#(intval>10)#": "always holds",
    "instances.#(intval>10": "not closed",
    "instances.#(a>1 && b>2)": "joins two tests",
    "instances.#(ok==~true)": "`~`",
    r'instances.#(a=="\q")': "not JSON",
    "instances.": "ends too early",
    "..0": "unexpected '.'",
    "#(" * 20 + "a" + ")" * 20: "deep",
    "a" * 1001: "more than 1000 characters",
}


@pytest.mark.parametrize(("condition", "cause"), REFUSED.items(), ids=lambda text: text[:30])
def test_what_is_not_supported_is_refused_by_name(condition, cause):
    with pytest.raises(ConditionError) as raised:
        check_condition(condition)
    assert cause in raised.value.cause


# What a writer would expect of each for DOCUMENT, and does not get.
MISTAKEN = {
    "$.source": True,
    "instances[0].intval": True,
    "[@this].#(source=='client')": True,
    "[@this].#(source===client)": True,
    "instances.#(intval=>3)": True,
    "instances.#(intval==3 and ok==false)": True,
    "[@this].#(nothing==null)": True,
    "instances.#(ok==True)": True,
    "true": True,
    "#(source==client)": True,
    "instances.#.absent": False,
}


@pytest.mark.parametrize(("condition", "expected"), MISTAKEN.items())
def test_a_condition_that_does_not_do_what_it_seems_to_is_found(condition, expected):
    assert holds(condition, as_document(json.dumps(DOCUMENT).encode())) is not expected
    assert likely_mistake(condition)


def test_no_other_condition_is_taken_for_a_mistake():
    quoted = ['a.#(b=="it\'s => c[0] or d==null")', r"a\[0\]", "a.#(b==black and white)", "a.#(b.#.c)"]
    assert [each for each in [*CASES, *quoted] if each not in MISTAKEN and likely_mistake(each)] == []


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'.#()"\\ *?[0=>%!', "#(", "instances", "strval", "[@this]"]), max_size=10))
def test_any_text_is_refused_or_evaluated(pieces):
    condition = "".join(pieces)
    try:
        check_condition(condition)
    except ConditionError:
        return
    assert holds(condition, as_document(json.dumps(DOCUMENT).encode())) in (True, False)
