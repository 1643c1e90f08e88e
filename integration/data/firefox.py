"""Has Firefox render a page from loopback, and prints as JSON what it drew and how its tabs are confined."""

import json
import subprocess
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

PAGE = b"""<div id=box style="width: calc(6px * 7)"></div><script>fetch("/width/" + box.offsetWidth)</script>"""
widths: list[int] = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/width/"):
            widths.append(int(self.path.split("/")[2]))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE)


def confinement(process: Path) -> dict[str, object]:
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {"filters": int(status["Seccomp_filters"]), "uid_map": (process / "uid_map").read_text().split()}


def tabs() -> list[dict[str, object]]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "comm").read_text().startswith("Isolated Web"):
                found.append(confinement(process))
        except OSError:  # it has just ended
            pass
    return found


server = HTTPServer(("127.0.0.1", 0), Handler)
url = f"http://127.0.0.1:{server.server_port}/"
browser = subprocess.Popen(["firefox-esr", "--headless", "--profile", tempfile.mkdtemp(), url], stdout=2)
server.timeout = 0.5
while not widths and browser.poll() is None:
    server.handle_request()
print(json.dumps({"widths": widths, "self": confinement(Path("/proc/self")), "tabs": tabs()}))
browser.kill()
