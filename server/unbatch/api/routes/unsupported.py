"""Routes of other servers that we lack. Each is refused by name, with what to do instead."""

from fastapi import APIRouter

from unbatch_client.errors import InvalidArgument

router = APIRouter(include_in_schema=False)


def _refuse(feature: str, advice: str, *routes: str) -> None:
    async def refuse() -> None:
        raise InvalidArgument(f"{feature} is not supported. {advice}")

    for route in routes:
        methods, path = route.split()
        router.add_api_route(path, refuse, methods=methods.split(","))


_refuse(
    "The shared memory extension",
    "Send binary tensors.",
    "GET,POST /v2/systemsharedmemory/{action:path}",
    "GET,POST /v2/cudasharedmemory/{action:path}",
)
_refuse(
    "The trace extension",
    "Each reply has a Server-Timing header.",
    "GET,POST /v2/trace/setting",
    "GET,POST /v2/models/{model:path}/trace/setting",
)
_refuse("The logging extension", "Start the server with --log-format.", "GET,POST /v2/logging")
_refuse("The classify API", "Use :predict.", "POST /v1/models/{model:path}:classify")
_refuse("The regress API", "Use :predict.", "POST /v1/models/{model:path}:regress")
_refuse("The explain API", "Use :predict.", "POST /v1/models/{model:path}:explain")
_refuse("The responses API", "Use /v1/chat/completions.", "POST /v1/responses")
