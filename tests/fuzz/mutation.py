"""Small changes to good inputs, which get further into a parser than noise does."""

import json
import re

NUMBERS = [0, 1, -1, 2, 255, 4096, 65536, 2**31, 2**32, 2**40, 2**63 - 1, 2**63, 2**64 - 1, 10**30]
TEXTS = [
    "",
    " ",
    "x",
    "0",
    "-1",
    "\0",
    "\x1b[2J\n",
    "\ud800",
    "é",
    "٣",
    "²",
    "..",
    "::",
    "[",
    "#",
    ",",
    "9" * 5000,
]
VALUES = [*NUMBERS, *TEXTS, None, True, 0.5, 1e308, float("inf"), float("nan"), [], {}, [[]], [0, 0]]
_TOKEN = re.compile(r'"[^"\n]*"|\w+|\s+|.')


def changed_value(dice, value):
    """One part of what JSON can hold is replaced, dropped or repeated."""
    if not isinstance(value, list | tuple | dict) or not value or dice.random() < 0.1:
        return dice.choice(NUMBERS if type(value) is int and dice.random() < 0.6 else VALUES)
    value = dict(value) if isinstance(value, dict) else list(value)
    key, way = dice.choice(list(value) if isinstance(value, dict) else range(len(value))), dice.random()
    if way < 0.1:
        del value[key]
    elif way < 0.2 and isinstance(value, list):
        value.insert(key, value[key])
    else:
        value[key] = changed_value(dice, value[key])
    return value


def changed_bytes(dice, data, most=4):
    data = bytearray(data)
    for _ in range(dice.randint(1, most)):
        at, way = dice.randrange(len(data) + 1), dice.random()
        if way < 0.5:
            data[at : at + 1] = dice.randbytes(1)
        elif way < 0.8:
            size = dice.choice([1, 2, 4, 8])
            data[at : at + size] = (dice.choice(NUMBERS) % 256**size).to_bytes(
                size, dice.choice(["little", "big"])
            )
        elif way < 0.9:
            data[at:at] = data[dice.randrange(at + 1) : at][:64]
        else:
            del data[at : at + dice.choice([1, 4, len(data)])]
    return bytes(data)


def changed_json(dice, value, chance=1.0):
    if dice.random() >= chance:
        return json.dumps(value).encode()
    if dice.random() < 0.03:
        return b"[" * 100_000
    if dice.random() < 0.15:
        return changed_bytes(dice, json.dumps(value).encode())
    return json.dumps(changed_value(dice, value)).encode()


def changed_text(dice, text, words=()):
    """Words give way to others of the text, to those given, or to awkward ones."""
    tokens = _TOKEN.findall(text)
    for _ in range(dice.randint(1, 3)):
        at = dice.choice([index for index, token in enumerate(tokens) if not token.isspace()] or [0])
        new = str(dice.choice(dice.choice([tokens, words or tokens, words or tokens, NUMBERS, TEXTS])))
        tokens[at : at + (dice.random() < 0.8)] = [
            new * (30_000 // (len(new) or 1) if dice.random() < 0.02 else 1)
        ]
    return "".join(tokens)


def as_saved(dice, text):
    """In some encoding, and now and then damaged."""
    data = text.encode(dice.choice(["utf-8"] * 8 + ["utf-8-sig", "utf-16"]), "surrogatepass")
    return changed_bytes(dice, data) if dice.random() < 0.1 else data
