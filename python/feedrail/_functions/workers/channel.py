"""Pickled messages and file descriptors over a pair of sockets."""

import os
import pickle
import socket
import struct
from collections.abc import Sequence
from typing import Any

_LENGTH = struct.Struct("=Q")
_MOST_DESCRIPTORS = 8


class Hangup(BaseException):
    """The other end is gone. Not an `Exception`, so that no user's handler or retry takes it."""


class Channel:
    """One end. One thread at a time may use it."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)  # whatever socket.setdefaulttimeout was told
        connection.set_inheritable(False)
        self._socket = connection

    @classmethod
    def adopt(cls, descriptor: int) -> "Channel":
        return cls(socket.socket(fileno=descriptor))

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        data = memoryview(_LENGTH.pack(len(body)) + body)
        rights = struct.pack(f"{len(descriptors)}i", *descriptors)
        ancillary = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)] if descriptors else []
        try:
            sent = self._socket.sendmsg([data], ancillary, socket.MSG_NOSIGNAL)
            if sent < len(data):
                self._socket.sendall(data[sent:], socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise Hangup from None

    def receive(self) -> tuple[Any, list[int]]:
        """Waits for a message. The caller owns the descriptors that come with it."""
        try:
            head, descriptors, _, _ = socket.recv_fds(self._socket, _LENGTH.size, _MOST_DESCRIPTORS)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            (length,) = _LENGTH.unpack(head + self._read(_LENGTH.size - len(head)))
            return pickle.loads(self._read(length)), descriptors
        except ConnectionError:
            raise Hangup from None

    def _read(self, length: int) -> bytearray:
        data = bytearray(length)
        rest = memoryview(data)
        while rest:
            count = self._socket.recv_into(rest)
            if count == 0:
                raise Hangup
            rest = rest[count:]
        return data

    def close(self) -> None:
        self._socket.close()
