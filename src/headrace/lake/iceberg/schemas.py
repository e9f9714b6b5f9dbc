"""Between Arrow schemas with field ids and Iceberg schemas."""

import pyarrow as pa
from pyiceberg import types as iceberg
from pyiceberg.schema import Schema

from headrace.changes.schema import ARROW_TYPES, arrow_type, field, field_id

_LAKE_TYPES = {data_type: name for name, data_type in ARROW_TYPES.items()}


def to_iceberg(schema: pa.Schema, schema_id: int) -> Schema:
    return Schema(*map(_iceberg_field, schema), schema_id=schema_id)


def to_arrow(schema: Schema) -> pa.Schema:
    return pa.schema(map(_arrow_field, schema.fields))


def type_name(data_type: pa.DataType) -> str:
    """A type as people read it, such as `list<decimal(8,2)>`."""
    if pa.types.is_decimal(data_type):
        return f"decimal({data_type.precision},{data_type.scale})"
    if pa.types.is_map(data_type):
        return f"map<{type_name(data_type.key_type)},{type_name(data_type.item_type)}>"
    if pa.types.is_list(data_type):
        return f"list<{type_name(data_type.value_type)}>"
    if pa.types.is_struct(data_type):
        return f"struct<{','.join(f'{member.name}:{type_name(member.type)}' for member in data_type)}>"
    return _LAKE_TYPES[data_type]


def _iceberg_field(of: pa.Field) -> iceberg.NestedField:
    doc = of.metadata.get(b"doc")
    return iceberg.NestedField(field_id(of), of.name, _iceberg_type(of.type), required=False, doc=doc and doc.decode())


def _iceberg_type(of: pa.DataType) -> iceberg.IcebergType:
    if pa.types.is_map(of):
        key, value = of.key_field, of.item_field
        return iceberg.MapType(
            field_id(key), _iceberg_type(key.type), field_id(value), _iceberg_type(value.type), False
        )
    if pa.types.is_list(of):
        return iceberg.ListType(field_id(of.value_field), _iceberg_type(of.value_type), element_required=False)
    if pa.types.is_struct(of):
        return iceberg.StructType(*map(_iceberg_field, of))
    return iceberg.IcebergType.model_validate(type_name(of))


def _arrow_field(of: iceberg.NestedField) -> pa.Field:
    return field(of.name, _arrow_type(of.field_type), of.field_id, of.doc)


def _arrow_type(of: iceberg.IcebergType) -> pa.DataType:
    if isinstance(of, iceberg.MapType):
        return pa.map_(_arrow_field(of.key_field).with_nullable(False), _arrow_field(of.value_field))
    if isinstance(of, iceberg.ListType):
        return pa.list_(_arrow_field(of.element_field))
    if isinstance(of, iceberg.StructType):
        return pa.struct(map(_arrow_field, of.fields))
    return arrow_type(str(of).replace(" ", ""))
