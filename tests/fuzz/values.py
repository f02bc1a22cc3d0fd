"""Well-formed values of every type, to start from."""

from tests.system.every_type import TYPES

# Spellings that a server reads and never prints.
SPELLINGS = {
    "boolean": [" yes ", "OFF"],
    "integer": ["1_000", "0x1F", " +12 "],
    "float8": ["1.5e-7", "-inf"],
    "numeric": ["12345.678e3", "-.5", " 0.1E+2 "],
    "bytea": ["a\\134\\\\b", "\\x 0a FF"],
    "date": ["January 8, 2030", "20300108", "1/8/2030", "2030-Jan-08", "2030.008", "epoch"],
    "time": ["04:05:06.789", "4:05 PM", "040506", "23:59:60"],
    "timestamp": ["2030-01-08T04:05:06.123456789", "Tue Jan 8 04:05:06 2030"],
    "timestamptz": ["2030-03-31 02:30:00 Europe/Berlin", "2030-01-08 04:05:06-08:30:15", "2030-01-08T04:05Z"],
    "interval": ["1 year 2.5 months 3 days 04:05:06.7 ago", "P1Y2M3DT4H5M6.5S", "1-2 3 4:05", "@ 1.5 weeks -2 hours"],
    "uuid": ["a0eebc999c0b4ef8bb6d6bb9bd380a11", "{A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11}"],
    "jsonb": ['{"a": [1, -2.5e10, "\\u00e9\\ud83d\\ude00", {"b": null}], "a": true, "": 12345678901234567890.5}'],
}


def texts(sql_type: str) -> list[str]:
    element = sql_type.removesuffix("[]")
    plain = TYPES[element][0] + SPELLINGS.get(element, [])
    if element == sql_type:
        return plain
    quoted = ['"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in plain]
    return ["{}", *(f"{{{text}, NULL,{text}}}" for text in quoted), f"[1:1]={{{quoted[0]}}}"]
