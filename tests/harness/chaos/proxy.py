"""A TCP proxy between workers and coordinators. It reads only HTTP/2 frame headers, to tell one call from another."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from harness.servers import HOST

PREFACE_BYTES, HEADER_BYTES = 24, 9
DATA, HEADERS = 0, 1
END_STREAM = 1


@dataclass
class Frame:
    raw: bytes

    @property
    def kind(self) -> int:
        return self.raw[3]

    @property
    def stream(self) -> int:
        return int.from_bytes(self.raw[5:HEADER_BYTES])

    @property
    def ends_reply(self) -> bool:
        return self.kind == HEADERS and bool(self.raw[4] & END_STREAM)


def forward(to: asyncio.StreamWriter, *frames: Frame) -> None:
    if not to.is_closing():
        to.write(b"".join(frame.raw for frame in frames))


@dataclass
class HeldCall:
    """A request that the proxy keeps back. Other calls on its connection, such as heartbeats, overtake it."""

    coordinator: asyncio.StreamWriter
    frames: list[Frame] = field(default_factory=list)
    is_held: bool = True
    # "accepted", "refused" or "cut off".
    answer: str | None = None

    def send(self) -> None:
        if self.is_held:
            forward(self.coordinator, *self.frames)
        self.is_held = False


async def read_frames(reader: asyncio.StreamReader) -> AsyncIterator[Frame]:
    while True:
        header = await reader.readexactly(HEADER_BYTES)
        yield Frame(header + await reader.readexactly(int.from_bytes(header[:3])))


class Proxy:
    """Delays each request that contains `slow`, so that jobs last long without using the CPU."""

    def __init__(self, slow: bytes, delay: float) -> None:
        self._slow, self._delay = slow, delay
        # While this is set, the requests that contain it wait in `trapped`.
        self.trap: bytes | None = None
        self.trapped: list[HeldCall] = []
        # While this is set, the first successful reply to a request that contains it is lost, with its connection.
        self.lose_reply_to: bytes | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._servers: list[asyncio.Server] = []

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def route_to(self, address: str) -> str:
        """Returns a URL that leads to `address`."""
        port = int(address.rpartition(":")[2])
        start = asyncio.start_server(lambda reader, writer: self._relay(reader, writer, port), HOST, 0)
        self._servers.append(asyncio.run_coroutine_threadsafe(start, self._loop).result())
        return f"http://{HOST}:{self._servers[-1].sockets[0].getsockname()[1]}"

    def release(self, call: HeldCall) -> None:
        self._loop.call_soon_threadsafe(call.send)

    def open_trap(self) -> None:
        async def open_() -> None:
            self.trap = None
            while self.trapped:
                self.trapped.pop(0).send()

        asyncio.run_coroutine_threadsafe(open_(), self._loop).result()

    async def _close(self) -> None:
        for server in self._servers:
            server.close()
        if relays := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(relays, timeout=5)

    async def _relay(self, requests: asyncio.StreamReader, worker: asyncio.StreamWriter, port: int) -> None:
        try:
            replies, coordinator = await asyncio.open_connection(HOST, port)
        except OSError:
            return worker.close()
        held: dict[int, HeldCall] = {}
        doomed: dict[int, bytes] = {}

        async def pass_requests() -> None:
            coordinator.write(await requests.readexactly(PREFACE_BYTES))
            async for frame in read_frames(requests):
                if frame.kind == DATA and self.lose_reply_to is not None and self.lose_reply_to in frame.raw:
                    doomed[frame.stream] = self.lose_reply_to
                if frame.kind == DATA and frame.stream not in held and (call := self._hold(frame, coordinator)):
                    held[frame.stream] = call
                if (call := held.get(frame.stream)) and call.is_held:
                    call.frames.append(frame)
                else:
                    forward(coordinator, frame)

        async def pass_replies() -> None:
            async for frame in read_frames(replies):
                # A gRPC error is trailers alone; any other reply has a message first.
                if (frame.kind == DATA or frame.ends_reply) and (call := held.pop(frame.stream, None)):
                    call.answer = "accepted" if frame.kind == DATA else "refused"
                if frame.kind == DATA and frame.stream in doomed and doomed.pop(frame.stream) == self.lose_reply_to:
                    self.lose_reply_to = None
                    return
                forward(worker, frame)

        directions = [asyncio.create_task(pass_requests()), asyncio.create_task(pass_replies())]
        await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
        worker.close()
        coordinator.close()
        for call in held.values():
            call.answer = "cut off"
        for direction in directions:
            direction.cancel()
            with suppress(OSError, EOFError, asyncio.CancelledError):
                await direction

    def _hold(self, frame: Frame, coordinator: asyncio.StreamWriter) -> HeldCall | None:
        call = HeldCall(coordinator)
        if self.trap and self.trap in frame.raw:
            self.trapped.append(call)
        elif self._slow in frame.raw:
            self._loop.call_later(self._delay, call.send)
        else:
            return None
        return call
