"""What a message type says of its fields beyond their types, kept in the columns' metadata.

A schema is all that Spark passes from `schema_of` to a read. So each column carries the type's
JSON Schema, cut down to that one field and the tag of its class.
"""

import json
from typing import Any

import pyarrow as pa

from gazette.message.record.document import Schema
from gazette.message.record.schemas import TAG, choices

_SPARK_METADATA = b"SPARK::metadata::json"
_KEY = "gazette.field.v1"


def with_declarations(columns: pa.Schema, schema: Schema | None) -> pa.Schema:
    def declared(column: pa.Field) -> pa.Field:
        parts = [
            {
                "field": choice["properties"][column.name],
                "required": column.name in choice["required"],
                "tag": _tag_of(choice) if len(classes) > 1 else None,
            }
            for choice in classes
            if column.name in choice["properties"]
        ]
        # As text, since Spark's metadata takes no list of mixed values.
        text = json.dumps({"name": column.name, "classes": parts}, separators=(",", ":"))
        return column.with_metadata({_SPARK_METADATA: json.dumps({_KEY: text})})

    classes = choices(schema) if schema else []
    return pa.schema(map(declared, columns)) if classes else columns


def declarations_of(column: pa.Field) -> list[dict[str, Any]]:
    """Its `field`, `required` and `tag` in each class that has it. None for a column by hand."""
    text = json.loads((column.metadata or {}).get(_SPARK_METADATA, "{}")).get(_KEY)
    found = json.loads(text) if text else {}
    return found["classes"] if found.get("name") == column.name else []


def _tag_of(choice: Schema) -> list[Any] | None:
    return [choice[TAG], choice["properties"][choice[TAG]]["default"]] if TAG in choice else None
