"""A judge for `api = "http"`: how close a reply is to the expected text, by sacreBLEU's chrF.

Usage: python chrf.py [PORT]
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sacrebleu.metrics.chrf import CHRF

METRIC = CHRF()


def judge(job: dict[str, object]) -> dict[str, object]:
    """Put your own check here. A TypeError or a ValueError rejects the job, which then gets no score."""
    output, expected = job.get("output"), job.get("expected")
    if not isinstance(output, str) or not isinstance(expected, str):
        raise TypeError("chrF needs `output` and `expected` as text")
    percent = METRIC.sentence_score(output, [expected]).score
    return {"score": round(percent / 100, 4), "reason": f"chrF is {percent:.1f} of 100."}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            job = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, reply = 200, judge(job)
        except (TypeError, ValueError) as error:
            status, reply = 422, {"error": str(error)}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    # A worker opens many connections at once.
    request_queue_size = 256


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8000), Handler)
    print(f"http://127.0.0.1:{server.server_port}/check", flush=True)
    server.serve_forever()
