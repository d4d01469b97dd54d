"""Pools of actors. One that is lost is replaced, and its place gets no work until it is filled."""

import contextlib
import logging
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from concurrent import futures

from ... import _core
from ..._errors import CallStopped
from .cluster import check_resources
from .session import Member, Needs, Session

_PATIENCE_S = 30.0
_ROOM_EVERY_S = 0.5
_ANSWER_S = 2.0

_log = logging.getLogger("feedrail")


class Pool:
    """Its actors end with it, as Ray's do when nothing refers to them."""

    def __init__(self, session: Session, name: str, needs: Needs, size: int, threads: int) -> None:
        self.session = session
        self.needs = needs
        self.size = size
        self._name = name
        self._threads = threads
        self._lock = threading.RLock()  # a finaliser may give a member back at any moment
        self._members: list[Member] = []
        self._waiting = 0
        session.register(self)

    def members(self) -> list[Member]:
        return list(self._members)

    def reserved(self, option: str) -> float:
        return float(sum(getattr(member.needs, option) for member in self.members()))

    def fill(self) -> None:
        with self._lock:
            while len(self._members) < self.size:
                self._add()

    def resize(self, size: int) -> None:
        """Ends the idle actors that are too many. More start only when there is work for them."""
        with self._lock:
            self.size = size
            if len(self._members) > size:
                ranked = sorted(self._members, key=lambda each: (not each.load, not each.node))
                self._members = ranked[:size] + [each for each in ranked[size:] if each.load]

    def release_if_idle(self) -> None:
        """Frees its resources for another pool. It starts new actors when it is next used."""
        with self._lock:
            if not self._waiting and not any(member.load for member in self._members):
                self._members = []

    def forgo_cpus(self) -> None:
        """Replaces the actors that Ray has not placed with ones that reserve no CPU."""
        with self._lock:
            if any(member.started.done() for member in self._members):
                return
            for place, member in enumerate(self._members):
                if member.needs.num_cpus:
                    self.session.ray.kill(member.actor)
                    self._members[place] = self._start(self.needs._replace(num_cpus=0))

    def lend(self, waiter: _core.Waiter, make_room: Callable[[], None]) -> "Lease":
        """Calls `make_room` now and then while it waits."""
        with self._lock:
            self._waiting += 1
        try:
            return self._await_member(waiter, make_room)
        finally:
            with self._lock:
                self._waiting -= 1

    def _await_member(self, waiter: _core.Waiter, make_room: Callable[[], None]) -> "Lease":
        warn_at = time.monotonic() + _PATIENCE_S
        room_at = time.monotonic() + _ROOM_EVERY_S
        while (member := self._choose()) is None:
            if not waiter.wait(0.02):
                raise CallStopped
            if time.monotonic() > room_at:
                room_at = time.monotonic() + _ROOM_EVERY_S
                self.session.require_connection()
                make_room()
            if time.monotonic() > warn_at and not any(each.load for each in self._members):
                warn_at += 10 * _PATIENCE_S
                check_resources(self._name, 1, self.needs.num_cpus, self.needs.num_gpus)
                _log.warning("%s is waiting for Ray to start its actors.", self._name)
        return Lease(self, member)

    def discard(self, member: Member) -> None:
        """And those that were lost with it, each of which would cost some task a retry."""
        with self._lock:
            if member not in self._members:
                return
            self._members.remove(member)
            idle = [each for each in self._members if each.node and not each.load]
        answers = {each: each.actor.ready.remote().future() for each in idle}
        futures.wait(answers.values(), _ANSWER_S)
        dead = {each for each, answer in answers.items() if answer.done() and answer.exception()}
        alive = {node["NodeID"] for node in self.session.nodes(fresh=True)}
        dead.update(each for each in idle if each.node not in alive)
        with self._lock:
            self._members = [each for each in self._members if each not in dead]

    def give_back(self, member: Member) -> None:
        with self._lock:
            member.load -= 1

    def _add(self) -> None:
        self._members.append(self._start(self.needs))

    def _start(self, needs: Needs) -> Member:
        return Member(self.session.start_actor(needs, self._threads), needs)

    def _choose(self) -> Member | None:
        with self._lock:
            if len(self._members) < self.size and all(each.load for each in self._members):
                self._add()
            # An actor that reserves something may never get it.
            is_certain = not self.needs.num_cpus and not self.needs.num_gpus
            usable = [each for each in self._members if is_certain or each.started.done()]
            member = min(usable, key=lambda each: each.load, default=None)
            # The first to start must not get the work of those that are about to.
            if member is None or (member.load >= 2 and len(usable) < len(self._members)):
                return None
            member.load += 1
            return member


class Lease:
    """One job's hold on an actor. Dropping it abandons the job, if that has not ended."""

    def __init__(self, pool: Pool, member: Member) -> None:
        self.job = uuid.uuid4().hex
        self.actor = member.actor
        self._pool = pool
        self._member = member
        self.abandon = weakref.finalize(self, _abandon, pool, member, self.job)
        self.abandon.atexit = False

    @property
    def node(self) -> str | None:
        return self._member.node

    def end(self) -> None:
        if self.abandon.detach():
            self._pool.give_back(self._member)

    def lose_actor(self) -> None:
        self._pool.discard(self._member)
        self.end()


def _abandon(pool: Pool, member: Member, job: str) -> None:
    pool.give_back(member)
    if pool.session.is_connected:
        with contextlib.suppress(pool.session.ray.exceptions.RayError):
            member.actor.abandon.remote(job)
