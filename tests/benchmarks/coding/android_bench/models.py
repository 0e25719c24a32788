"""A model that follows a script, on any of the three protocols."""

import json

from tests.support.servers import chat

SUBMIT = ("submit", {})


def bash(command):
    return ("bash", {"command": command})


def following(*steps):
    """A step is a tool call as (name, arguments), text, or a whole answer. The last one repeats."""
    left = list(steps)

    def script(request):
        step = left.pop(0) if left[1:] else left[0]
        if isinstance(step, str):
            return chat(step)
        return calling(request.path, f"call_{len(left)}", *step) if isinstance(step, tuple) else step

    return script


def calling(path, call_id, name, arguments):
    usage = {"input_tokens": 1000, "output_tokens": 10}
    if path.endswith("/messages"):
        content = [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]
        return {"id": "reply", "content": content, "stop_reason": "tool_use", "usage": usage}
    call = {"name": name, "arguments": json.dumps(arguments)}
    if path.endswith("/responses"):
        output = [{"type": "function_call", "call_id": call_id, **call}]
        return {"id": "reply", "status": "completed", "output": output, "usage": usage}
    return chat(None, tool_calls=[{"id": call_id, "type": "function", "function": call}])
