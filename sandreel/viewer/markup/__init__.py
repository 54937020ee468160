"""Text as trees of elements, which the page builds node by node, so that it never parses markup.

A node is a text, or a list: a tag with its classes, such as `span.red`, any attributes, and then
its children.
"""

from typing import Any, TypeAlias

Node: TypeAlias = str | list[Any]
