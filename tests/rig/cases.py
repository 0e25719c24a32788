#!/usr/bin/env python3
"""Runs small inputs through an installed product, against loopback mocks, and says which give the right value.

    python cases.py ../data/cases/*.json

Use the Python of the environment that has the product. A case has a `kind` (grounding, phone or harbor), the mock
model's `replies` in turn (the last repeats), and what to `expect`. A reply's `events` are sent as a stream, which
`"stream": true` makes the product ask for. Harbor cases need DOCKER_HOST and AGENTBENCH_TEST_IMAGE, which replaces
@IMAGE@.
"""

import base64
import contextlib
import http.server
import io
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from PIL import Image, ImageOps

BIN = Path(sys.executable).parent
ENV = {k: v for k, v in os.environ.items() if not k.startswith("MODEL_")}
PHONE_ROUTES = ("/health", "/reset", "/screenshot", "/execute_action", "/suite/", "/task/")


@contextlib.contextmanager
def serve(answer):
    """answer(path, body) gives (status, payload)."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            status, payload = answer(self.path, self.rfile.read(int(self.headers.get("content-length", 0))))
            data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def refusal(checks, request):
    """What the real server, as the report describes it, says to this request."""
    messages = request.get("messages", [])
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    blocks = [b for m in messages if isinstance(m.get("content"), list) for b in m["content"]]
    try:
        if "arguments_are_json" in checks:
            [json.loads(call["function"]["arguments"] or "{}") for call in calls]
        if "no_lone_surrogate" in checks:
            json.dumps(request, ensure_ascii=False).encode()
    except ValueError as problem:
        return str(problem)[:80]
    if "signature" in checks and not all("extra_content" in call for call in calls):
        return "a function call lacks its thought_signature"
    if "no_blank_text" in checks and (
        any(not m["content"] for m in messages) or any(b["type"] == "text" and not b["text"].strip() for b in blocks)
    ):
        return "messages: a text block is blank"
    return None


class Model:
    """Gives the replies in turn; the last repeats."""

    def __init__(self, case):
        self.case, self.requests = case, []

    def __call__(self, path, body):
        request = json.loads(body)
        self.requests.append(request)
        if why := refusal(self.case.get("server_checks", ()), request):
            return 400, {"error": {"message": why, "type": "BadRequestError", "param": None, "code": 400}}
        replies, turn = self.case["replies"], len(self.requests) - 1
        if self.case.get("restart_with_conversation"):
            turn = sum(m["role"] == "assistant" for m in request["messages"])
        reply = replies[min(turn, len(replies) - 1)]
        if "events" in reply:
            return 200, "".join(f"data: {data}\n\n" for data in [*map(json.dumps, reply["events"]), "[DONE]"]).encode()
        if "body" in reply:
            return reply.get("http", 200), reply["body"]
        if "blocks" in reply:
            return 200, {
                "id": "m",
                "type": "message",
                "role": "assistant",
                "content": reply["blocks"],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": 1, "output_tokens": 1},
            }
        message = {"role": "assistant", "content": None, **reply.get("message", {})}
        if "bash" in reply or "submit" in reply:
            name, arguments = (
                ("bash", {"command": reply["bash"].replace("@PAD@", "x" * reply.get("pad", 0))})
                if "bash" in reply
                else ("submit", {})
            )
            message["tool_calls"] = [
                {
                    "id": f"c{turn}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                    **reply.get("extra", {}),
                }
            ]
        return 200, {
            "id": "x",
            "choices": [{"index": 0, "message": message, "finish_reason": reply.get("finish", "stop")}],
        }


def run_pytest(folder, args):
    """Its exit status and its output."""
    done = subprocess.run([BIN / "pytest", *args], cwd=folder, env=ENV, capture_output=True, text=True, timeout=900)
    return done.returncode, done.stdout + done.stderr


def bench(folder, suite, url, params, *flags):
    command = ["-q", "-p", "no:cacheprovider", f"--bench={suite}", "--bench-out=run", *flags]
    command += ["--bench-model=mock", f"--bench-base-url={url}/v1"] if url else []
    command += [f"--bench-param={k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in params.items()]
    code, text = run_pytest(folder, command)
    got = {"exit": code, "output": text}
    if (folder / "run/metrics.json").exists():
        (metrics,) = json.loads((folder / "run/metrics.json").read_bytes())["suites"].values()
        got |= {k: metrics[k] for k in ("complete", "stopped", "pass_at_1", "reruns", "readings", "statuses")}
        got["cost"] = metrics["usage"].get("cost_usd") and round(metrics["usage"]["cost_usd"], 2)
    for path in sorted(folder.glob("run/details/*/*/attempt-1/result.json"))[:1]:
        result = json.loads(path.read_bytes())
        got |= {k: result[k] for k in ("status", "blame", "message", "score", "flags")} | {"details": result["details"]}
        got["trajectory"] = "".join(p.read_text() for p in path.parent.glob("trajectory.json"))
    return got


def picture(kind, size, path):
    """Light, with a red mark in the upright picture's top left corner."""
    image = Image.new("RGB", size, (240, 240, 240))
    image.paste((255, 0, 0), (0, 0, size[0] // 5, size[1] // 5))
    if kind == "exif3":
        exif = Image.Exif()
        exif[0x112] = 3
        image.rotate(180).save(path, "JPEG", exif=exif)
    elif kind == "rgba":
        clear = Image.new("RGBA", size, (0, 0, 0, 0))
        clear.paste((255, 0, 0, 255), (0, 0, size[0] // 5, size[1] // 5))
        clear.save(path, "PNG")
    else:
        image.save(path, "JPEG" if kind == "jpeg" else "PNG")


def grounding(case, folder):
    size, images = tuple(case.get("size", (2000, 1000))), folder / "data/osworld_g/images"
    images.mkdir(parents=True)
    picture(case.get("image"), size, images / "s.png")
    records = [
        {
            "id": f"t{n}-0",
            "image_path": "s.png",
            "image_size": size,
            "instruction": "Press Save.",
            "box_type": "bbox",
            "box_coordinates": case.get("box", [780, 290, 40, 20]),
            "GUI_types": ["Button"],
        }
        for n in range(case.get("tasks", 1))
    ]
    (images.parent / "OSWorld-G.json").write_text(json.dumps(records))
    model = Model(case)
    with serve(model) as url:
        got = bench(
            folder,
            "osworld-g",
            url,
            {"dataset_zip_url": "", **case["params"]},
            "--bench-data=data",
            "--bench-concurrency=1",
            *case.get("flags", ()),
        )
    got |= {
        "calls": len(model.requests),
        "points": [[round(v, 1) for v in p] for p in got.get("details", {}).get("points") or []],
    }
    if case.get("image") and model.requests:
        (url,) = [
            p["image_url"]["url"]
            for m in model.requests[0]["messages"]
            if isinstance(m["content"], list)
            for p in m["content"]
            if "image_url" in p
        ]
        sent = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))

        def red(image):
            return image.convert("RGB").getpixel((5, 5))[1] < 60

        got["media_type_true"] = sent.get_format_mimetype() in url[:30]
        got["upright_on_every_server"] = red(sent) and red(ImageOps.exif_transpose(sent))
        got["background_light"] = (
            Image.alpha_composite(Image.new("RGBA", sent.size, "white"), sent.convert("RGBA")).getpixel(
                (sent.width - 5, sent.height // 2)
            )[1]
            > 200
        )
    return got


def phone(case, folder):
    width, height = case.get("size", (100, 200))
    frame, sent, device = json.dumps({"pixels": [[[0, 0, 0]] * width] * height}).encode(), [], case.get("device", {})
    task = device.get("task", "CameraTakePhoto")

    def answer(path, body):
        if not path.startswith(PHONE_ROUTES):
            return 404, {"detail": "Not Found"}
        if any(path.startswith(dead) for dead in device.get("dead", ())):
            return 500, b"Internal Server Error"
        if path.startswith("/execute_action"):
            sent.append(json.loads(body))
        if path.startswith("/screenshot"):
            time.sleep(device.get("screenshot_seconds", 0))
            return 200, frame
        return 200, {
            "status": "success",
            "task_list": [task],
            "length": 2,
            "goal": "Do it.",
            "template": "",
            "score": device.get("score", 0.0),
        }

    (folder / "steps.json").write_text(json.dumps({task: case.get("steps", 1)}))
    model = Model(case)
    with serve(answer) as device_url, serve(model) as url:
        params = {
            "server_urls": [device_url],
            "category": task,
            "task_index_mode": "first",
            "task_max_steps_path": "steps.json",
            "action_pause": 0,
            **case.get("params", {}),
        }
        got = bench(folder, "androidworld", url if "replies" in case else None, params, *case.get("flags", ()))
    return got | {"actions": sent, "calls": len(model.requests)}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, newline="")


TASK = {
    "instruction.md": "Write the word done to /tmp/answer.\n",
    "task.toml": f'[environment]\ndocker_image = "{os.environ.get("AGENTBENCH_TEST_IMAGE")}"\n'
    'network_mode = "no-network"\nmemory_mb = 512\nworkdir = "/tmp"\n',
    "environment/.keep": "",
    "solution/solve.sh": "#!/bin/bash\necho done > /tmp/answer\n",
    "tests/test.sh": "#!/bin/bash\n"
    "if grep -qx done /tmp/answer; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n",
}


def harbor(case, folder):
    write(folder / "tasks/t", TASK | case.get("files", {}))
    model = Model(case)
    with serve(model) as url:
        flags = case.get("flags", ()) if "replies" in case else ["--bench-agent=oracle"]
        got = bench(
            folder,
            "harbor",
            url if "replies" in case else None,
            {"tasks_dir": "tasks", **case.get("params", {})},
            *flags,
        )
    return got | {"calls": len(model.requests)}


def play(case, folder):
    """Run one case in `folder`, and give what came of it."""
    case = json.loads(json.dumps(case).replace("@IMAGE@", os.environ.get("AGENTBENCH_TEST_IMAGE", "")))
    if case.get("stream"):
        write(folder, {"agentbench.yaml": "model:\n  stream: true\n"})
    return {"grounding": grounding, "phone": phone, "harbor": harbor}[case["kind"]](case, folder)


def agrees(key, wanted, got):
    name, _, how = key.partition(" ")
    value = got.get(name)
    return {
        "": lambda: value == wanted,
        "has": lambda: wanted in str(value),
        "lacks": lambda: wanted not in str(value),
        "is not": lambda: value != wanted,
    }[how]()


def main():
    failed = []
    for path in map(Path, sys.argv[1:]):
        case = json.loads(path.read_text())
        with tempfile.TemporaryDirectory() as folder:
            got = play(case, Path(folder))
        wrong = [key for key, wanted in case["expect"].items() if not agrees(key, wanted, got)]
        failed += [path.stem] * bool(wrong)
        print(f"{'FAIL' if wrong else 'pass'}  {path.stem}", flush=True)
        for key in wrong:
            print(f"      {key}: expected {case['expect'][key]!r}, got {str(got.get(key.split()[0]))[-200:]!r}")
    print(f"{len(sys.argv) - 1 - len(failed)}/{len(sys.argv) - 1} right; wrong: {' '.join(failed) or 'none'}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
