import pytest
import yaml

from mvkubric import MvkubricError
from mvkubric.common.yaml_loading import load_yaml


def chain_aliases(template, count):
    lines = [f"a{level + 1}: &a{level + 1} " + template.replace("*", f"*a{level}") for level in range(count)]
    return "\n".join(["a0: &a0 {key: 1}", *lines])


def test_large_document_with_aliases_loads():
    shared_row = [1.5, None, True, "012"]
    document = {"text": "é" * 2_000_000, "rows": [shared_row] * 1000}
    content = yaml.dump(document, Dumper=yaml.CSafeDumper, allow_unicode=True)
    assert "*id001" in content
    assert load_yaml(content.encode(), "dataset.yaml") == document


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        pytest.param(chain_aliases("[*, *]", 40), "aliases expand", id="exponential aliases"),
        pytest.param(chain_aliases("{<<: [*, *]}", 40), "aliases expand", id="exponential merges"),
        pytest.param("&a [*a]", "aliases expand", id="cycle"),
        pytest.param(chain_aliases("[*]", 500), "maximum nesting depth", id="nested aliases"),
        pytest.param("[" * 200_000 + "]" * 200_000, "maximum nesting depth", id="nested lists"),
        pytest.param("a: 1\nb: *missing", "line 2: .*undefined alias", id="undefined alias"),
        pytest.param("a: !!python/name:int", "line 1", id="python tag"),
        pytest.param("a:\n\tb: 1", "line 2: .*not tabs", id="tab"),
        pytest.param("a: 2020-13-45", "invalid value", id="invalid date"),
        pytest.param("a: !!bool maybe", "invalid value", id="invalid boolean"),
        pytest.param("a: é".encode("latin-1"), "not UTF-8", id="encoding"),
    ],
)
def test_invalid_document_is_rejected_by_name(content, expected_message):
    with pytest.raises(MvkubricError, match=rf"^metadata\.yaml.*{expected_message}"):
        load_yaml(content, "metadata.yaml")
