"""A model that gives the same structured answer to every request."""

import json

from tests.sdks.replies import Failure, Reply

VERDICT = {"ok": True, "reason": "fine"}


def always_fine(request):
    """Answer with `VERDICT`, through the first tool if there is one. The model "refused" fails."""
    body = request.json
    if body["model"] == "refused":
        return Failure(400, "No.")
    undeclared = {"undeclared": {"by": "the client"}}
    if not body.get("tools"):
        return Reply(json.dumps(VERDICT), extra=undeclared)
    tool = body["tools"][0]
    is_list = "tasks" in json.dumps(tool)  # This is how instructor asks for several.
    arguments = {"tasks": [VERDICT]} if is_list else VERDICT
    return Reply(tools=[(tool.get("function", tool)["name"], arguments)], extra=undeclared)
