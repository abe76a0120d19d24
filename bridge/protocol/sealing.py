"""`requestState`: a pointer to a parked call that only the same request by the same caller can use."""

import hashlib
import hmac
import json
import re
import secrets
from decimal import Decimal
from typing import NamedTuple

from adapters.messages import INVALID_PARAMS
from bridge.protocol.errors import RpcError
from bridge.protocol.requests import Request

_STATE = re.compile(r"bridge\.(\w{16})\.(\d{1,20})\.(\d{1,9})\.(\d{1,20})\.(\w{32})", re.ASCII)


class Ticket(NamedTuple):
    call: int
    round: int


def _fingerprint(request: Request) -> bytes:
    """The same for every spelling of the same request. `_meta` is left out: clients change it on a retry."""
    try:
        arguments = json.loads(bytes(request.arguments or b"{}"), parse_int=Decimal, parse_float=Decimal)
    except ArithmeticError:
        arguments = bytes(request.arguments or b"")
    parts = [request.caller.identity, request.caller.variant, request.method, request.name, arguments or {}]
    return json.dumps(parts, sort_keys=True, default=repr).encode()


class Seal:
    """The key never leaves the process, because no parked call does."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._run = secrets.token_hex(8)

    def _signature(self, text: str, request: Request) -> str:
        return hmac.digest(self._key, text.encode() + _fingerprint(request), hashlib.sha256).hex()[:32]

    def seal(self, ticket: Ticket, request: Request, expires: float) -> str:
        text = f"bridge.{self._run}.{ticket.call}.{ticket.round}.{int(expires * 1000)}."
        return text + self._signature(text, request)

    def issued(self, state: str) -> bool:
        return state.startswith(f"bridge.{self._run}.")

    def open(self, request: Request, now: float) -> Ticket:
        found = _STATE.fullmatch(request.state or "")
        if not found:
            raise invalid_state("it was not issued here, or was altered")
        run, call, round, expires, signature = found.groups()
        if run != self._run:
            raise invalid_state("it is from before a restart of the bridge, or was altered")
        if not hmac.compare_digest(signature, self._signature(found[0].removesuffix(signature), request)):
            raise invalid_state("it was altered, or belongs to another caller or other arguments")
        if now * 1000 > int(expires):
            raise expired_state()
        return Ticket(int(call), int(round))


def invalid_state(reason: str) -> RpcError:
    return RpcError(INVALID_PARAMS, f"Invalid requestState: {reason}")


def expired_state() -> RpcError:
    return invalid_state("it has expired (--input-timeout)")
