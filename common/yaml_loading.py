"""Parsing YAML with limits on nesting and alias expansion, so that a small file cannot exhaust the stack or memory."""

import math
from dataclasses import dataclass
from typing import Any

import yaml

from mvkubric.common.errors import MvkubricError, describe_error

MAX_NESTING_DEPTH = 64
MAX_ALIAS_BYTES = 1_000_000  # A larger document may expand by its own length.


@dataclass
class _NodeExtent:
    """The size in bytes and the nesting depth of a node, with its aliases expanded."""

    size: float
    depth: int


def load_yaml(content: bytes | str, origin: str, loader: type[yaml.CSafeLoader] = yaml.CSafeLoader) -> Any:
    """Parse one YAML document of any size with libyaml.

    Args:
        content: The document. Bytes are UTF-8, or UTF-16 with a byte order mark.
        origin: The name of the document in error messages, such as its path.
        loader: The default reads what PyYAML writes. Recipes, which users write, have a stricter subclass.

    Raises:
        MvkubricError: The document is invalid, or exceeds `MAX_NESTING_DEPTH` or `MAX_ALIAS_BYTES`.
    """
    try:
        _validate_limits(content)
        return yaml.load(content, loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        message = f"{origin}{line}: {error.problem}"
        # libyaml does not say which character it found.
        if "cannot start any token" in message:
            message += "; indent with spaces, not tabs, and quote text that starts with `, @ or %"
        raise MvkubricError(message) from None
    except (yaml.reader.ReaderError, UnicodeError) as error:
        raise MvkubricError(f"{origin} is not UTF-8 YAML: {error.reason}") from None  # type: ignore[union-attr]
    except (ValueError, LookupError, AttributeError) as error:
        # PyYAML does not check that a value fits its type, as in `2020-13-45` or `!!bool maybe`.
        raise MvkubricError(f"{origin} has an invalid value: {describe_error(error)}") from None


def _validate_limits(content: bytes | str) -> None:
    """Check the parser's events, because building the nodes recurses in C and overflows the stack."""
    remaining_alias_bytes: float = max(MAX_ALIAS_BYTES, len(content))
    extents_by_anchor: dict[str | None, _NodeExtent] = {}
    open_collections: list[tuple[str | None, _NodeExtent]] = [(None, _NodeExtent(0, 0))]
    for event in yaml.parse(content, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            extent = _NodeExtent(1 + len(event.value), 0)
            extents_by_anchor[event.anchor] = extent
        elif isinstance(event, yaml.CollectionStartEvent):
            # An alias of a collection that is still open is a cycle.
            extents_by_anchor[event.anchor] = _NodeExtent(math.inf, 0)
            open_collections.append((event.anchor, _NodeExtent(1, 1)))
            extent = _NodeExtent(0, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, extent = open_collections.pop()
            extents_by_anchor[anchor] = extent
        elif isinstance(event, yaml.AliasEvent):
            # The loader reports an undefined alias.
            extent = extents_by_anchor.get(event.anchor, _NodeExtent(0, 0))
            remaining_alias_bytes -= extent.size
            if remaining_alias_bytes < 0:
                raise yaml.MarkedYAMLError(problem=f"its aliases expand to more than {MAX_ALIAS_BYTES:,} bytes")
        else:
            continue
        if len(open_collections) - 1 + extent.depth > MAX_NESTING_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"exceeded maximum nesting depth ({MAX_NESTING_DEPTH})")
        _, parent = open_collections[-1]
        parent.size += extent.size
        parent.depth = max(parent.depth, extent.depth + 1)
