"""Reading the .demo files of Unity ML-Agents: protocol buffers, each after its length.

The package that defines the messages needs an old Python and an old protobuf, so their few fields are read by number.
"""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from irl_lib.demos import nests
from irl_lib.demos.readers.arrow import decode_frames
from irl_lib.demos.readers.tree import Episodes
from irl_lib.errors import DemonstrationError

_HEADER_BYTES = 33
_STEP_COUNT = 3  # in the header
_INFO, _ACTION = 1, 2  # in a record
_REWARD, _DONE, _TIME_LIMIT, _SENSORS = 7, 8, 9, 13  # in its info
_SHAPE, _PICTURE, _FLOATS, _NAME = 1, 3, 4, 8  # in a sensor
_OLD_ACTIONS, _CONTINUOUS, _DISCRETE = 1, 6, 7  # in its action


def read(data: bytes) -> Episodes:
    """A record holds an observation, the reward and flags of arriving there, and the action taken there."""
    header, _ = _sized(data, 0)
    _, position = _sized(data, _HEADER_BYTES)  # the agent's description
    episodes, records = [], []
    for _ in range(sum(_fields(header)[_STEP_COUNT])):
        message, position = _sized(data, position)
        record = _fields(message)
        records.append((_fields(b"".join(record[_INFO])), _fields(b"".join(record[_ACTION]))))
        if any(records[-1][0][_DONE]):
            episodes.append(records)
            records = []
    return Episodes([_episode(records) for records in (*episodes, records) if len(records) > 1])


def _episode(records: list[Any]) -> dict[str, Any]:
    infos, actions = zip(*records)
    sensors = [[_fields(sensor) for sensor in info[_SENSORS]] for info in infos]
    parts = {
        b"".join(column[0][_NAME]).decode(errors="replace") or str(index): _observations(column)
        for index, column in enumerate(zip(*sensors))
    }
    terminated = any(infos[-1][_DONE]) and not any(infos[-1][_TIME_LIMIT])
    return {
        "observations": nests.Joined(parts) if len(parts) > 1 else next(iter(parts.values())),
        "actions": np.array([_action(action) for action in actions[:-1]]),
        "rewards": np.array([_floats(info[_REWARD]).sum() for info in infos[1:]]),
        "terminated": terminated,
        "truncated": not terminated,
    }


def _observations(sensors: Any) -> np.ndarray:
    if sensors[0][_PICTURE]:
        return decode_frames([sensor[_PICTURE][0] for sensor in sensors])
    rows = [_floats(_fields(b"".join(sensor[_FLOATS]))[1]) for sensor in sensors]
    return np.reshape(rows, (len(rows), *_integers(sensors[0][_SHAPE])))


def _action(action: dict[int, list[Any]]) -> np.ndarray:
    continuous, discrete = _floats(action[_CONTINUOUS] or action[_OLD_ACTIONS]), _integers(action[_DISCRETE])
    return (
        np.append(continuous, np.array(discrete, np.float32))
        if action[_CONTINUOUS] or not discrete
        else np.array(discrete)
    )


def _floats(values: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(values), "<f4")


def _integers(values: list[bytes]) -> list[int]:
    data, position, numbers = b"".join(values), 0, []
    while position < len(data):
        number, position = _varint(data, position)
        numbers.append(number)
    return numbers


def _fields(message: bytes) -> dict[int, list[Any]]:
    """The values under each field's number: whole numbers, or bytes."""
    fields: dict[int, list[Any]] = collections.defaultdict(list)
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        value: Any
        if tag % 8 in (0, 2):
            value, position = (_sized if tag % 8 else _varint)(message, position)
        else:
            size = {1: 8, 5: 4}[tag % 8]
            value, position = message[position : position + size], position + size
        fields[tag // 8].append(value)
    return fields


def _sized(data: bytes, position: int) -> tuple[bytes, int]:
    size, position = _varint(data, position)
    if position + size > len(data):
        raise DemonstrationError("this ML-Agents recording is cut off or damaged.")
    return data[position : position + size], position + size


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[position : position + 10]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, position + index + 1
    raise DemonstrationError("this ML-Agents recording is cut off or damaged.")
