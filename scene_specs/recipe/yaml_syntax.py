"""The YAML of recipes, in which a key's type decides what an unquoted value means.

YAML 1.1 guesses the type from the text: `012` is 10, `1:30` is 90, `no` is false, and the asset id `1.10` is 1.1.
"""

import re
from typing import Any

import yaml

from mvkubric.common.yaml_loading import load_yaml

_UNQUOTED_TAG = "!unquoted"


class UnquotedText(str):
    """The text of an unquoted YAML scalar, which may stand for a number or a boolean."""

    def __repr__(self) -> str:
        return str(self)


class _RecipeLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012  (PyYAML declares it, and not as a ClassVar.)

    def construct_unquoted_text(self, node: yaml.ScalarNode) -> UnquotedText:
        return UnquotedText(self.construct_scalar(node))

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Reject merge keys, and repeated keys, of which YAML would silently keep the last."""
        names = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                raise yaml.MarkedYAMLError(problem="keys must be plain names", problem_mark=key.start_mark)
            name = key.value.strip().lower()
            if name in names:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            names.add(name)


_RecipeLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"(?:~|null|Null|NULL|)$"), None)
_RecipeLoader.add_implicit_resolver(_UNQUOTED_TAG, re.compile(""), None)
_RecipeLoader.add_constructor(_UNQUOTED_TAG, _RecipeLoader.construct_unquoted_text)
_RecipeLoader.add_constructor("tag:yaml.org,2002:int", _RecipeLoader.construct_unquoted_text)
_RecipeLoader.add_constructor("tag:yaml.org,2002:float", _RecipeLoader.construct_unquoted_text)


class _RecipeDumper(yaml.SafeDumper):
    """Also quotes text, such as `1e3`, that YAML 1.1 reads as text and a recipe may read as a number or a boolean."""


_RecipeDumper.add_implicit_resolver(
    _UNQUOTED_TAG, re.compile(r"[-+]?[\d.][\w.]*(?:e[-+]\d+)?$|(?:true|false|yes|no|on|off)$", re.IGNORECASE), None
)


def format_recipe_yaml(values: object) -> str:
    """Return the YAML of JSON `values`, with mappings in their given order."""
    return yaml.dump(values, Dumper=_RecipeDumper, sort_keys=False, default_flow_style=None, allow_unicode=True)


def parse_recipe_yaml(content: bytes | str, origin: str) -> object:
    """Return the mappings, lists, strings and nulls of `content`. `origin` names it in error messages."""
    return load_yaml(content, origin, _RecipeLoader)
