"""Chakra's wire format by hand, so that the tests do not lean on the schema that they check."""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def node(id, type, needs=(), name="", duration_us=0, inputs="", **attributes):
    body = field(1, id) + field(2, name.encode()) + field(3, type) + field(5, b"".join(map(varint, needs)))
    body += field(7, duration_us) + field(8, field(1, inputs.encode()))
    for key, value in attributes.items():
        slot = field(29, value.encode()) if isinstance(value, str) else field(27 if key == "is_cpu_op" else 13, value)
        body += field(10, field(1, key.encode()) + slot)
    return body


def trace_file(*nodes):
    return b"".join(varint(len(message)) + message for message in (field(1, b"0.0.4"), *nodes))


def take_varint(stream):
    byte = next(stream)
    return byte if byte < 128 else byte & 127 | take_varint(stream) << 7


def fields(body):
    stream = Cursor(body)
    while stream:
        key = take_varint(stream)
        yield key >> 3, stream.take(take_varint(stream)) if key & 7 else take_varint(stream)


class Cursor:
    def __init__(self, data):
        self.data, self.at = data, 0

    def __bool__(self):
        return self.at < len(self.data)

    def __next__(self):
        return self.take(1)[0]

    def take(self, count):
        self.at += count
        return self.data[self.at - count : self.at]


def nodes_in(data):
    """Each node as a dict of its id, type, needs, duration and attributes."""
    stream = Cursor(data)
    stream.take(take_varint(stream))
    while stream:
        found = {"id": 0, "needs": [], "duration_us": 0}
        for number, value in fields(stream.take(take_varint(stream))):
            if number == 5:
                packed = Cursor(value)
                while packed:
                    found["needs"].append(take_varint(packed))
            elif number == 10:
                (_, name), (_, content) = fields(value)
                found[name.decode()] = content.decode() if isinstance(content, bytes) else content
            else:
                found[{1: "id", 3: "type", 7: "duration_us"}.get(number, number)] = value
        yield found
