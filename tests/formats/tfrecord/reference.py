"""TFRecord by other means than ours: the protobuf library, and framing written out in Python."""

import struct
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


def _map(name, value):
    return f"""
    message_type {{
      name: "{name}s"
      field {{ name: "entries" number: 1 label: LABEL_REPEATED type_name: "EntriesEntry" }}
      nested_type {{
        name: "EntriesEntry" options {{ map_entry: true }}
        field {{ name: "key" number: 1 type: TYPE_STRING }}
        field {{ name: "value" number: 2 type_name: "{value}" }}
      }}
    }}"""


def _list(name, kind):
    return f"""
    message_type {{
      name: "{name}" field {{ name: "value" number: 1 label: LABEL_REPEATED {kind} }}
    }}"""


_FILE = (
    'name: "example.proto" syntax: "proto3"'
    + _list("BytesList", "type: TYPE_BYTES")
    + _list("FloatList", "type: TYPE_FLOAT")
    + _list("Int64List", "type: TYPE_INT64")
    + _list("FeatureList", 'type_name: "Feature"')
    + _map("Feature", "Feature")
    + _map("FeatureList", "FeatureList")
    + """
    message_type {
      name: "Feature" oneof_decl { name: "kind" }
      field { name: "bytes" number: 1 type_name: "BytesList" oneof_index: 0 }
      field { name: "float" number: 2 type_name: "FloatList" oneof_index: 0 }
      field { name: "int" number: 3 type_name: "Int64List" oneof_index: 0 }
    }
    message_type {
      name: "SequenceExample"
      field { name: "context" number: 1 type_name: "Features" }
      field { name: "lists" number: 2 type_name: "FeatureLists" }
    }"""
)
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_FILE, descriptor_pb2.FileDescriptorProto()))

# On the wire, an Example is a SequenceExample without feature lists.
Message = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("SequenceExample"))


def _fill(feature, values):
    if isinstance(values, type):
        getattr(feature, values.__name__).SetInParent()
    elif values is not None:
        getattr(feature, type(values[0]).__name__).value.extend(values)


def example(steps=None, **features):
    """Values are lists, None for no kind, or `int`, `float` or `bytes` for an empty list."""
    message = Message()
    for name, values in features.items():
        _fill(message.context.entries[name], values)
    for name, cells in (steps or {}).items():
        feature_list = message.lists.entries[name]
        for values in cells:
            _fill(feature_list.value.add(), values)
    return message.SerializeToString()


def _values(feature):
    kind = feature.WhichOneof("kind")
    return None if kind is None else list(getattr(feature, kind).value)


def parse(payload):
    """The features and feature lists by name, as lists of values and lists of those."""
    message = Message.FromString(payload)
    row = {name: _values(feature) for name, feature in message.context.entries.items()}
    for name, steps in message.lists.entries.items():
        row[name] = [_values(step) for step in steps.value]
    return row


def _remainder(byte):
    for _ in range(8):
        byte = (byte >> 1) ^ (0x82F63B78 if byte & 1 else 0)
    return byte


_TABLE = [_remainder(byte) for byte in range(256)]


def checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = (crc >> 8) ^ _TABLE[(crc ^ byte) & 0xFF]
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    data = struct.pack("<Q", length)
    return data + checksum(data)


def frame(*payloads):
    return b"".join(header(len(payload)) + payload + checksum(payload) for payload in payloads)


def unframe(data, verify=True):
    payloads, at = [], 0
    while at < len(data):
        (length,) = struct.unpack_from("<Q", data, at)
        payloads.append(data[at + 12 : at + 12 + length])
        assert not verify or data[at : at + length + 16] == frame(payloads[-1])
        at += length + 16
    return payloads


def write(path: Path, *payloads):
    path.write_bytes(frame(*payloads))
    return path


def varint(value, width=0):
    """Takes at least `width` bytes, which is legal although no writer does it."""
    value &= 2**64 - 1
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    groups += [0] * (width - len(groups))
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def field(number, *parts):
    content = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(content)) + content


def rows_of(dataset):
    return dataset.to_arrow().to_pylist()
