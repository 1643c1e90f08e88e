"""A scripted model behind Anthropic's Messages API, OpenAI's Responses API and the Gemini API."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
KEY = "made-up-key"


@dataclass(frozen=True)
class Call:
    """A use of one of the agent's tools. A free-form tool takes a string."""

    tool: str
    arguments: Json | str


# A string is an answer in words, which ends the agent's turn.
Step = Call | str


class Model:
    def __init__(self) -> None:
        self.url = ""
        # These are the bodies of the requests that the script answered.
        self.requests: list[Json] = []
        # These are the names by which the agent called the server.
        self.hosts: set[str] = set()
        self._prompt = ""
        self._calls: dict[str, Call] = {}
        self._answer = ""
        self._results: dict[str, str] = {}
        self._turn = 0

    def script(self, prompt: str, calls: dict[str, Call], answer: str) -> None:
        """Once it is given `prompt`, the model makes these calls one by one, and then answers."""
        self._turn += 1
        self._prompt, self._answer = prompt, answer
        self._calls = {self._id(name): call for name, call in calls.items()}
        self.requests = []

    def result(self, name: str) -> str:
        """What the agent reported to the model for the call of that name."""
        return self._results[self._id(name)]

    def next(self, request: Json) -> tuple[str, Step]:
        text = json.dumps(request)
        # Agents also ask for titles and summaries, and offer no tools when they do.
        if self._prompt not in text or not any(part.get("tools") for part in _objects(request)):
            return "aside", "Aside"
        self.requests.append(request)
        self._results |= _results(request)
        # The conversation decides the step, so that a repeated request gets the same reply.
        waiting = ((name, call) for name, call in self._calls.items() if name not in self._results)
        return next(waiting, (self._id("answer"), self._answer))

    def _id(self, name: str) -> str:
        return f"call_{self._turn}_{name}"


def _objects(value: object) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _objects(item)


def _text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "\n".join(text for part in _objects(value) for text in part.values() if isinstance(text, str))


def _results(request: Json) -> dict[str, str]:
    found = {}
    for part in _objects(request):
        if part.get("type") == "tool_result":
            found[part["tool_use_id"]] = _text(part.get("content"))
        elif part.get("type") in ("function_call_output", "custom_tool_call_output"):
            found[part["call_id"]] = _text(part["output"])
        elif response := part.get("functionResponse"):
            # Gemini CLI puts the tool's name in front of the id.
            found[response["id"].split("__")[-1]] = _text(response["response"])
    return found


def _anthropic(name: str, step: Step) -> Iterator[Json]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{name}", "type": "message", "role": "assistant", "model": "mock", "content": [], "usage": usage}
    block: Json
    if isinstance(step, Call):
        block = {"type": "tool_use", "id": name, "name": step.tool, "input": {}}
        delta, reason = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}, "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta, reason = {"type": "text_delta", "text": step}, "end_turn"
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}, "usage": usage}
    yield {"type": "message_stop"}


def _openai(name: str, step: Step) -> Iterator[Json]:
    item: Json
    if isinstance(step, str):
        item = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": [{"type": "output_text", "text": step}]}
    elif isinstance(step.arguments, str):
        item = {"type": "custom_tool_call", "call_id": name, "name": step.tool, "input": step.arguments}
    else:
        item = {"type": "function_call", "call_id": name, "name": step.tool, "arguments": json.dumps(step.arguments)}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield {"type": "response.created", "response": {"id": f"resp_{name}"}}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{name}", "usage": usage}}


def _gemini(name: str, step: Step) -> Iterator[Json]:
    part: Json
    if isinstance(step, Call):
        part = {"functionCall": {"id": name, "name": step.tool, "args": step.arguments}}
    else:
        part = {"text": step}
    yield {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    }


# Each API is known by the end of its path.
_APIS: dict[str, Callable[[str, Step], Iterator[Json]]] = {
    "/messages": _anthropic,
    "/responses": _openai,
    ":streamGenerateContent": _gemini,
}


@contextmanager
def serve(address: str = "127.0.0.1") -> Iterator[Model]:
    model = Model()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            model.hosts.add(self.headers["Host"])
            print(self.headers["Host"], self.requestline, code)

        def reply(self, status: int, body: str = "{}", kind: str = "application/json") -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body.encode())))
            self.end_headers()
            self.wfile.write(body.encode())

        def do_HEAD(self) -> None:
            self.reply(200, "")

        def do_GET(self) -> None:
            if self.headers["Upgrade"]:
                # This status makes Codex give up its WebSocket at once and use plain requests.
                self.reply(426)
            else:
                # At its first start on a terminal, Claude Code exits unless its greetings are answered.
                self.reply(200 if self.path.endswith("/hello") else 404)

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            api = next((api for end, api in _APIS.items() if self.path.partition("?")[0].endswith(end)), None)
            keys = (self.headers.get(name, "") for name in ("X-Api-Key", "X-Goog-Api-Key", "Authorization"))
            if api is None:
                self.reply(404)
            elif KEY not in (key.removeprefix("Bearer ") for key in keys):
                self.reply(401)
            else:
                stream = ""
                for event in api(*model.next(json.loads(body))):
                    stream += f"event: {event['type']}\n" if "type" in event else ""
                    stream += f"data: {json.dumps(event)}\n\n"
                self.reply(200, stream, "text/event-stream")

    with ThreadingHTTPServer((address, 0), Handler) as server:
        model.url = f"http://{address}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield model
        finally:
            server.shutdown()
