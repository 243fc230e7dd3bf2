"""Stands in for the APIs of Anthropic, OpenAI and Google. Its model has the agent run one shell command,
and then says that it is done."""

import gzip
import json

import zstandard

from harness.servers import Recorder

HOSTS = (
    "api.anthropic.com",
    "api.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "oauth2.googleapis.com",
)
LAST_WORDS = "The task is done."


def anthropic_events(request, command):
    if command and "Bash" in [tool.get("name") for tool in request.get("tools", [])]:
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(request['messages'])}", "type": "message", "role": "assistant", "content": []}
    reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
    return [
        {"type": "message_start", "message": {**message, "model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_events(request, command):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]}
    if command:
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30000})
        item = {"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": arguments}
    return [
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp_1"}},
    ]


def google_reply(request, command):
    part = {"text": LAST_WORDS}
    if request.get("generationConfig", {}).get("responseMimeType") == "application/json":
        part = {"text": json.dumps({"complexity_reasoning": "It is easy.", "complexity_score": 1})}
    elif command:
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


def send_json(handler, value):
    handler.reply(200, json.dumps(value).encode(), {"Content-Type": "application/json"})


def send_events(handler, events):
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))
    handler.reply(200, text.encode(), {"Content-Type": "text/event-stream"})


class AnyPath:
    def __init__(self, serve):
        self.serve = serve

    def __contains__(self, path):
        return True

    def __getitem__(self, path):
        return lambda handler: self.serve(handler, path)


class ModelServer(Recorder):
    """`turns` has each request for the model: its headers, and its body as text."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.routes = AnyPath(self.answer)
        self.command = self.access_token = None
        self.turns = []

    def answer(self, handler, path):
        body = next(seen.body for seen in reversed(self.requests) if seen.headers is handler.headers)
        decoders = {"gzip": gzip.decompress, "zstd": zstandard.ZstdDecompressor().decompressobj().decompress}
        text = decoders.get(handler.headers["Content-Encoding"], bytes)(body).decode()
        if handler.headers["Upgrade"]:
            handler.reply(426)  # Codex then uses plain requests
        elif path == "/token":
            send_json(handler, {"access_token": self.access_token, "expires_in": 3600})
        elif path.endswith(":loadCodeAssist"):
            send_json(handler, {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "tests"})
        elif path.endswith("/accounts/check"):
            routing = dict.fromkeys(["workspace_backend_origin", "account_routing_override"], "NO_CONSTRAINT")
            send_json(handler, {"accounts": [{"id": handler.headers["ChatGPT-Account-Id"], **routing}]})
        elif path.lower().endswith(("/messages", "/responses", "generatecontent")):
            self.turns.append((handler.headers, text))
            self.take_turn(handler, path, text)
        else:
            handler.reply(404, b"{}", {"Content-Type": "application/json"})

    def take_turn(self, handler, path, text):
        request = json.loads(text)
        has_run = any(
            mark in text for mark in ('"tool_result"', '"function_call_output"', '"functionResponse"')
        )
        command = None if has_run else self.command
        if path.endswith("/messages"):
            return send_events(handler, anthropic_events(request, command))
        if path.endswith("/responses"):
            return send_events(handler, openai_events(request, command))
        reply = google_reply(request.get("request", request), command)
        reply = {"response": reply} if "request" in request else reply
        return send_events(handler, [reply]) if ":stream" in path else send_json(handler, reply)
