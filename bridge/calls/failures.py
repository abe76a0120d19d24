"""How a failure behind the bridge is put to the caller."""

from adapters.link import Cause, Failure
from adapters.messages import INTERNAL_ERROR
from bridge.calls.occupant import Occupant
from bridge.protocol.errors import RpcError
from bridge.settings import ServerSettings

MEMORY_RESET = "The server's memory was reset: redo any set-up that earlier calls did"


def unanswered() -> RpcError:
    return RpcError(INTERNAL_ERROR, "No answer came in time (--input-timeout)")


class ServerFailed(RpcError):
    """`lost` is the key of the session, when this error tells the caller that its state is gone."""

    def __init__(self, failure: Failure, settings: ServerSettings, acted_on: Occupant | None = None) -> None:
        """`acted_on` is the session of a request that could have changed something."""
        self.cause = failure.cause
        self.lost = None
        text, status, headers = f"The request failed: {failure}.", None, {}
        if failure.cause is Cause.BROKEN and acted_on:
            text += " Its outcome is unknown, and it was not sent again."
            if acted_on.end and settings.sessions != "pooled" and acted_on.connection.link.has_session:
                text += f" {MEMORY_RESET}."
                self.lost = acted_on.key
        elif failure.cause is Cause.DENIED and settings.forward_auth:
            status, headers = failure.status, {"www-authenticate": failure.challenge or "Bearer"}
        elif failure.cause is Cause.DENIED:
            text += (
                " Give the bridge a credential with --header or --token-url,"
                " or pass the caller's on with --forward-auth."
            )
        super().__init__(INTERNAL_ERROR, text, status=status, headers=headers)
